# An object library, so that libcupj.a holds all that it needs.
add_library(util OBJECT buffer.c checksum.c descriptors.c dynamic.c random_name.c text.c)
# For the programs alone.
add_library(program-util STATIC elf.c flags.c lexer.c locate.c machine.c)
