# An object library, so that libcupj.a holds all that it needs.
add_library(proto OBJECT
    arch.c input.c
    buffer.c build_id.c checksum.c descriptors.c dynamic.c error.c json_check.c jit.c message.c nvrtc.c
    protocol.c random_name.c text.c writer.c)
target_link_libraries(proto PUBLIC PkgConfig::cjson ${CMAKE_DL_LIBS})

# For the programs alone.
add_library(flags STATIC flags.c locate.c)
