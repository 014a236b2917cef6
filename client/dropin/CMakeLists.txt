enable_language(ASM)

# `run` preloads libcupj-preload.so. The two named libnvrtc.so.N are for preloading by hand.
function(add_dropin target file versions)
    set(version_script ${CMAKE_CURRENT_BINARY_DIR}/${target}.map)
    file(CONFIGURE OUTPUT ${version_script} CONTENT "${versions}\n")
    add_library(${target} MODULE entry.S interpose.c ${ARGN} $<TARGET_OBJECTS:dropin-objects>)
    target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS} pthread)
    # Bound at once, since a lazy binding would run the loader inside its own calls.
    target_link_options(${target} PRIVATE LINKER:-soname,${file}
        LINKER:--version-script=${version_script} LINKER:-z,nodelete LINKER:-z,now)
    set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file} PREFIX "" SUFFIX ""
        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/cupj INSTALL_RPATH "")
    add_dependencies(${target} cupj)
    install(TARGETS ${target} LIBRARY DESTINATION lib/cupj)
endfunction()

add_library(dropin-objects OBJECT
    child.c compile.c function.c imports.c libcupj.c library.c lock.c lookup.c objects.c program.c
    report.c route.c tally.c watch.c wrappers.c ../base/clock.c ../../proto/buffer.c ../../proto/build_id.c
    ../../proto/dynamic.c ../../proto/nvrtc.c ../../proto/program.c ../../proto/protocol.c
    ../../proto/text.c)
# A sanitizer's runtime calls these before it is ready.
set_source_files_properties(interpose.c PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)

# The first version stays empty: the loader would give its symbols to a reference that has none,
# such as a weak one by which a program asks whether NVRTC is there.
add_dropin(dropin libcupj-preload.so
    "CUPJ_PRELOAD {}; libnvrtc.so.12 {}; libnvrtc.so.13 {}; libnvrtc.so.14 {};"
    linked.c programs.c)
add_dependencies(dropin cupj-programs)

foreach(major 12 13)
    add_dropin(dropin-${major} libnvrtc.so.${major}
        "libnvrtc.so.${major} { global: nvrtc*; __nvrtc*; };" stand_in.c ../base/locate.c)
    target_compile_definitions(dropin-${major} PRIVATE NVRTC_MAJOR=${major})
endforeach()
