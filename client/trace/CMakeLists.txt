# It is loaded into compilers, so it needs libc alone, and no sanitizer's runtime.
add_library(cupj-trace MODULE
    exec_hooks.c file_hooks.c notes.c observe.c probe.c process.c
    ../base/filesystem.c ../base/stamper.c
    ../../proto/buffer.c ../../proto/error.c ../../proto/protocol.c)
target_compile_options(cupj-trace PRIVATE -fno-sanitize=all)
target_link_options(cupj-trace PRIVATE -fno-sanitize=all LINKER:-z,now)
target_link_libraries(cupj-trace PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(cupj-trace PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/cupj INSTALL_RPATH "")
install(TARGETS cupj-trace LIBRARY DESTINATION lib/cupj)
