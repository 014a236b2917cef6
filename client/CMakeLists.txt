folder_sources(sources base lib)
list(FILTER sources EXCLUDE REGEX /child.c$)
add_library(cupj-objects OBJECT ${sources})
target_link_libraries(cupj-objects PUBLIC proto INTERFACE $<TARGET_OBJECTS:proto>)
set(library_objects $<TARGET_OBJECTS:cupj-objects> $<TARGET_OBJECTS:proto> $<TARGET_OBJECTS:util>)

set(version_script ${CMAKE_CURRENT_SOURCE_DIR}/lib/cupj.map)
add_library(cupj SHARED ${library_objects})
set_target_properties(cupj PROPERTIES SOVERSION 1 LINK_DEPENDS ${version_script})
target_link_options(cupj PRIVATE LINKER:--version-script=${version_script})

# An archive ignores visibility, so its objects are merged into one whose inner names are local.
# Otherwise buffer_add() and its like would clash with a user's.
add_custom_command(OUTPUT cupj.o
    COMMAND ${CMAKE_LINKER} -r -o cupj.o ${library_objects}
    COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=cupj_* cupj.o
    DEPENDS cupj-objects proto util ${library_objects}
    COMMAND_EXPAND_LISTS VERBATIM)
add_library(cupj-static STATIC ${CMAKE_CURRENT_BINARY_DIR}/cupj.o)
set_target_properties(cupj-static PROPERTIES
    OUTPUT_NAME cupj LINKER_LANGUAGE C ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})

foreach(library cupj cupj-static)
    target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/lib>)
    target_link_libraries(${library} PRIVATE PkgConfig::cjson ${CMAKE_DL_LIBS})
endforeach()

# With its own copy of the library, since a hit takes less time than loading one more.
folder_sources(sources cli)
add_executable(cupj-client ${sources} base/child.c)
target_link_libraries(cupj-client PRIVATE cupj-objects program-util)
target_include_directories(cupj-client PRIVATE lib)

add_subdirectory(examples)
add_subdirectory(preload)
add_subdirectory(python)
# All that is installed, without the tests and the examples. The wheel builds only this.
add_custom_target(programs)
add_dependencies(programs cupjd cupj-client cupj-preload cupj-static)

install(TARGETS cupj EXPORT cupj LIBRARY DESTINATION lib INCLUDES DESTINATION include)
install(TARGETS cupj-static cupj-client ARCHIVE DESTINATION lib RUNTIME DESTINATION bin)
# CMake strips no archive, and the debug information names the builder's folders.
install(CODE "if(CMAKE_INSTALL_DO_STRIP)
    execute_process(COMMAND \"${CMAKE_STRIP}\" --strip-debug
        \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/lib/libcupj.a\" COMMAND_ERROR_IS_FATAL ANY)
    endif()")
install(FILES lib/cupj.h lib/cupj_cuda.h DESTINATION include)
install(EXPORT cupj NAMESPACE cupj:: FILE cupj-config.cmake DESTINATION lib/cmake/cupj)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(cupj-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/cupj-config-version.cmake DESTINATION lib/cmake/cupj)
configure_file(lib/cupj.pc.in cupj.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/cupj.pc DESTINATION lib/pkgconfig)
foreach(program cupj-client cupjd)
    install(FILES cli/completion.bash RENAME ${program} DESTINATION share/bash-completion/completions)
endforeach()
