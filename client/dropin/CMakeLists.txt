foreach(major 12 13)
    set(version_script ${CMAKE_CURRENT_BINARY_DIR}/${major}.map)
    file(CONFIGURE OUTPUT ${version_script}
        CONTENT "libnvrtc.so.${major} { global: nvrtc*; __nvrtc*; local: *; };\n")
    add_library(dropin-${major} MODULE compile.c exports.c libcupj.c program.c real.c
        ../base/clock.c ../base/locate.c ../../proto/buffer.c ../../proto/build_id.c ../../proto/text.c)
    target_compile_definitions(dropin-${major} PRIVATE NVRTC_MAJOR=${major})
    target_link_libraries(dropin-${major} PRIVATE ${CMAKE_DL_LIBS} pthread)
    target_link_options(dropin-${major} PRIVATE LINKER:-soname,libnvrtc.so.${major}
        LINKER:--version-script=${version_script} LINKER:--build-id LINKER:-z,nodelete)
    set_target_properties(dropin-${major} PROPERTIES OUTPUT_NAME nvrtc SUFFIX .so.${major}
        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/cupj INSTALL_RPATH "")
    add_dependencies(dropin-${major} cupj)
    install(TARGETS dropin-${major} LIBRARY DESTINATION lib/cupj)
endforeach()
