enable_language(ASM)

# `run` preloads libcupj-preload.so. The two named libnvrtc.so.N are for preloading by hand.
function(add_dropin target file versions)
    set(version_script ${CMAKE_CURRENT_BINARY_DIR}/${target}.map)
    file(CONFIGURE OUTPUT ${version_script} CONTENT "${versions}\n")
    add_library(${target}-objects OBJECT entry.S interpose.c ${ARGN})
    add_preload(${target} ${target}-objects dropin-common)
    target_link_options(${target} PRIVATE LINKER:-soname,${file}
        LINKER:--version-script=${version_script} LINKER:-z,nodelete)
    set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file} PREFIX "" SUFFIX "")
    add_dependencies(${target} cupj)
endfunction()

add_library(dropin-common OBJECT
    child.c compile.c function.c imports.c libcupj.c library.c lock.c lookup.c objects.c program.c
    report.c route.c tally.c watch.c wrappers.c ../base/clock.c ../../proto/buffer.c ../../proto/build_id.c
    ../../proto/dynamic.c ../../proto/nvrtc.c ../../proto/program.c ../../proto/protocol.c
    ../../proto/text.c)
# A sanitizer's runtime calls these before it is ready.
set_source_files_properties(interpose.c ../../proto/dynamic.c PROPERTIES
    COMPILE_OPTIONS -fno-sanitize=all)

# The loader gives the first version's symbols to a reference that has none. That must not be one of
# NVRTC's, since a weak reference is how a program asks whether NVRTC is there.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
    set(oldest_glibc GLIBC_2.17)
else()
    set(oldest_glibc GLIBC_2.2.5)
endif()
add_dropin(dropin libcupj-preload.so
    "${oldest_glibc} {}; GLIBC_2.34 {}; libnvrtc.so.12 {}; libnvrtc.so.13 {}; libnvrtc.so.14 {};"
    linked.c programs.c)
add_dependencies(dropin cupj-programs)

foreach(major 12 13)
    add_dropin(dropin-${major} libnvrtc.so.${major}
        "libnvrtc.so.${major} { global: nvrtc*; __nvrtc*; };" stand_in.c ../base/locate.c)
    target_compile_definitions(dropin-${major}-objects PRIVATE NVRTC_MAJOR=${major})
endforeach()
