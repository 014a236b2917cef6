add_library(client-base OBJECT base/clock.c base/filesystem.c base/stamper.c base/tally.c)

add_library(cupj-objects OBJECT
    lib/client.c lib/connection.c lib/encode.c lib/call.c lib/provide.c lib/record.c
    lib/request.c lib/result.c lib/retarget.c lib/answer.c lib/socket.c
    lib/action.c lib/bring.c lib/names.c lib/tenant.c)
target_link_libraries(cupj-objects PRIVATE proto)
set(library_objects
    $<TARGET_OBJECTS:cupj-objects> $<TARGET_OBJECTS:client-base> $<TARGET_OBJECTS:proto>)

set(version_script ${CMAKE_CURRENT_SOURCE_DIR}/lib/cupj.map)
add_library(cupj SHARED ${library_objects})
set_target_properties(cupj PROPERTIES SOVERSION 1 LINK_DEPENDS ${version_script})
target_link_options(cupj PRIVATE LINKER:--version-script=${version_script})

# An archive ignores visibility, so its objects are merged into one whose inner names are local.
# Otherwise buffer_add() and its like would clash with a user's.
add_custom_command(OUTPUT cupj.o
    COMMAND ${CMAKE_LINKER} -r -o cupj.o ${library_objects}
    COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=cupj_* cupj.o
    DEPENDS cupj-objects client-base proto ${library_objects}
    COMMAND_EXPAND_LISTS VERBATIM)
add_library(cupj-static STATIC ${CMAKE_CURRENT_BINARY_DIR}/cupj.o)
set_target_properties(cupj-static PROPERTIES
    OUTPUT_NAME cupj LINKER_LANGUAGE C ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})

foreach(library cupj cupj-static)
    target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/lib>)
    target_link_libraries(${library} PRIVATE PkgConfig::cjson ${CMAKE_DL_LIBS})
endforeach()

# On the archive, since a hit takes less time than loading one more shared library.
add_executable(cupj-client
    cli/arguments.c cli/build.c cli/control.c cli/devices.c cli/doctor.c cli/inspect.c
    cli/launch.c cli/main.c cli/output.c cli/preload.c cli/print.c cli/progress.c cli/run.c
    cli/session.c cli/stats.c cli/visible.c cli/warm.c
    cli/depfile.c cli/detach.c cli/socket_files.c cli/summary.c cli/unit.c lib/tenant.c dropin/child.c)
target_link_libraries(cupj-client PRIVATE cupj-static client-base flags proto)

# A preload goes into every child of a job, whichever C library that has, and a missing symbol or
# version would keep the child from starting. So it is linked against empty libraries that have only
# glibc's names, and all that it imports is weak. base/libc.h tells whether those imports are there.
file(CONFIGURE OUTPUT empty.c CONTENT "")
foreach(soname libc.so.6 libdl.so.2 libpthread.so.0)
    add_library(empty-${soname} SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
    target_compile_options(empty-${soname} PRIVATE -fno-sanitize=all)
    target_link_options(empty-${soname} PRIVATE -nostdlib -fno-sanitize=all LINKER:-soname,${soname})
    set_target_properties(empty-${soname} PROPERTIES NO_SONAME ON
        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    list(APPEND empty_libraries empty-${soname})
endforeach()

# add_preload(TARGET OBJECT-LIBRARY...)
function(add_preload target)
    list(TRANSFORM ARGN REPLACE .+ "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
    # pthread_atfork(), and up to glibc 2.32 stat(), come from an archive.
    add_custom_command(OUTPUT ${target}.o
        COMMAND ${CMAKE_C_COMPILER} -r -nostdlib -o ${target}.o ${objects} -lc_nonshared
        COMMAND ${CMAKE_OBJCOPY} --weaken ${target}.o
        DEPENDS ${ARGN} ${objects} COMMAND_EXPAND_LISTS VERBATIM)
    add_library(${target} MODULE ${CMAKE_CURRENT_BINARY_DIR}/${target}.o)
    # Bound at once, since a lazy binding would run the loader inside its own calls.
    target_link_options(${target} PRIVATE LINKER:-z,now)
    if(CUPJ_SANITIZE)
        target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS} pthread)
    else()
        list(TRANSFORM empty_libraries REPLACE .+ "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE libraries)
        target_link_libraries(${target} PRIVATE -nodefaultlibs -Wl,--no-as-needed ${libraries} -lgcc)
        add_dependencies(${target} ${empty_libraries})
    endif()
    set_target_properties(${target} PROPERTIES LINKER_LANGUAGE C SKIP_BUILD_RPATH ON INSTALL_RPATH ""
        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/cupj)
    install(TARGETS ${target} LIBRARY DESTINATION lib/cupj)
endfunction()

add_subdirectory(dropin)
add_subdirectory(examples)
add_subdirectory(programs)
add_subdirectory(trace)
# All that runs a job, without the tests and the examples.
add_custom_target(programs)
add_dependencies(programs cupjd cupj-client cupj-preload)

set_target_properties(cupj PROPERTIES INSTALL_RPATH $ORIGIN/cupj/bundled)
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
