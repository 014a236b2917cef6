"""Just enough ELF to look into a cubin without cupj's help."""

import struct

RELOCATABLE, EXECUTABLE = 1, 2


def kind(cubin):
    assert cubin.startswith(b"\x7fELF")
    return struct.unpack_from("<H", cubin, 16)[0]


def sections(cubin):
    """The content of each section, by name."""
    table, entry_size, count, names_index = struct.unpack_from("<Q10xHHH", cubin, 40)
    headers = [struct.unpack_from("<I20xQQ", cubin, table + i * entry_size) for i in range(count)]
    names = cubin[headers[names_index][1] :]
    return {
        names[name : names.index(0, name)].decode(): cubin[offset : offset + size]
        for name, offset, size in headers
    }


def machine_code(cubin):
    """The code of each function, by name. A cubin's other bytes also record its options."""
    return {
        name.removeprefix(".text."): content
        for name, content in sections(cubin).items()
        if name.startswith(".text.")
    }
