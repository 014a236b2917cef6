# It is loaded into compilers, so it needs libc alone, and no sanitizer's runtime.
add_library(trace-objects OBJECT
    exec_hooks.c file_hooks.c libraries.c notes.c observe.c probe.c process.c shell.c temporary.c
    ../programs/table.c
    ../base/filesystem.c ../base/stamper.c ../../proto/buffer.c ../../proto/checksum.c
    ../../proto/dynamic.c ../../proto/error.c ../../proto/protocol.c ../../proto/random_name.c)
target_compile_options(trace-objects PRIVATE -fno-sanitize=all)
add_preload(cupj-trace trace-objects)
target_link_options(cupj-trace PRIVATE -fno-sanitize=all)
