enable_language(ASM)

add_library(preload-objects OBJECT
    child.c compile.c entry.S function.c imports.c interpose.c libcupj.c library.c linked.c lock.c lookup.c
    objects.c program.c report.c route.c watch.c wrappers.c ../base/clock.c
    ../../proto/buffer.c ../../proto/build_id.c ../../proto/dynamic.c ../../proto/nvrtc.c
    ../base/tally.c ../programs/table.c ../../proto/protocol.c ../../proto/text.c)
# A sanitizer's runtime calls these before it is ready.
set_source_files_properties(interpose.c objects.c ../../proto/dynamic.c PROPERTIES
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
target_compile_definitions(preload-objects PRIVATE OLDEST_GLIBC=${oldest_glibc})

add_preload(cupj-preload preload-objects)
target_link_options(cupj-preload PRIVATE LINKER:-soname,libcupj-preload.so LINKER:-z,nodelete
    LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/preload.map)
add_dependencies(cupj-preload cupj cupj-tools)
