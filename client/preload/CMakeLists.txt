enable_language(ASM)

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

# add_preload(TARGET SOURCE...)
function(add_preload target)
    add_library(${target}-objects OBJECT ${ARGN} tools/table.c ../../proto/protocol.c
        ../../util/buffer.c ../../util/dynamic.c)
    set(objects $<TARGET_OBJECTS:${target}-objects>)
    # pthread_atfork(), and up to glibc 2.32 stat(), come from an archive.
    add_custom_command(OUTPUT ${target}.o
        COMMAND ${CMAKE_C_COMPILER} -r -nostdlib -o ${target}.o ${objects} -lc_nonshared
        COMMAND ${CMAKE_OBJCOPY} --weaken ${target}.o
        DEPENDS ${target}-objects ${objects} COMMAND_EXPAND_LISTS VERBATIM)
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

folder_sources(sources . common driver nvrtc)
add_preload(cupj-preload entry.S ${sources} ../base/child.c ../base/clock.c ../base/tally.c
    ../../proto/nvrtc.c ../../util/text.c)
# A sanitizer's runtime calls these before it is ready.
set_source_files_properties(hooks.c common/loader.c ../../util/dynamic.c PROPERTIES
    COMPILE_OPTIONS -fno-sanitize=all)
# The loader gives the first version's symbols to a reference that has none. That must not be one of
# NVRTC's, since a weak reference is how a program asks whether NVRTC is there.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
    set(oldest_glibc GLIBC_2.17)
else()
    set(oldest_glibc GLIBC_2.2.5)
endif()
file(CONFIGURE OUTPUT preload.map CONTENT
    "${oldest_glibc} {}; GLIBC_2.34 {}; libnvrtc.so.12 {}; libnvrtc.so.13 {}; libnvrtc.so.14 {};\n")
target_compile_definitions(cupj-preload-objects PRIVATE OLDEST_GLIBC=${oldest_glibc})
target_link_options(cupj-preload PRIVATE LINKER:-soname,libcupj-preload.so LINKER:-z,nodelete
    LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/preload.map)
add_dependencies(cupj-preload cupj cupj-tools)

# The preload loads this into a tool, and into no other program. It has its own copy of the library.
folder_sources(sources common tools)
add_library(cupj-tools MODULE ${sources} ../../util/elf.c ../../util/lexer.c)
target_link_libraries(cupj-tools PRIVATE cupj-objects)
file(CONFIGURE OUTPUT tools.map CONTENT "{ global: cupj_serve_tool; local: *; };\n")
target_link_options(cupj-tools PRIVATE LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/tools.map)
set_target_properties(cupj-tools PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/cupj)
add_dependencies(cupj-tools cupj-trace)
install(TARGETS cupj-tools LIBRARY DESTINATION lib/cupj)

# It is loaded into compilers, so it needs libc alone, and no sanitizer's runtime.
folder_sources(sources tools/trace tools/trace/held)
add_preload(cupj-trace ${sources} tools/module.c tools/notes.c tools/probe.c ../base/clock.c
    ../base/files.c ../base/tally.c ../../util/checksum.c ../../util/descriptors.c
    ../../util/machine.c ../../util/random_name.c ../../util/text.c)
target_compile_options(cupj-trace-objects PRIVATE -fno-sanitize=all)
target_link_options(cupj-trace PRIVATE -fno-sanitize=all)
