#include "proto/input.h"

#include <ar.h>
#include <elf.h>
#include <string.h>

#include "util/text.h"

static bool starts_with_one_of(struct bytes text, const char *set)
{
    return text.size && text.data[0] && strchr(set, text.data[0]);
}

static bool is_line_marker(struct bytes text)
{
    if (!starts_with_one_of(text, "#"))
        return false;
    do
        text = bytes_after(text, 1);
    while (starts_with_one_of(text, " \t"));
    return starts_with_one_of(text, "0123456789") || bytes_start_with(text, "line");
}

size_t input_ptx_comment(struct bytes text)
{
    if (!starts_with_one_of(text, "/#"))
        return 0;
    if (bytes_start_with(text, "/*")) {
        const char *end = memmem(text.data + 2, text.size - 2, "*/", 2);
        return end ? (size_t)(end - text.data) + 2 : text.size;
    }
    size_t length = 0;
    if (bytes_start_with(text, "//") || is_line_marker(text))
        while (length < text.size && text.data[length] != '\n' && text.data[length] != '\r')
            length++;
    return length;
}

static bool is_ptx(struct bytes text)
{
    text = text_without_bom(text);
    for (size_t skipped = 1; skipped; text = bytes_after(text, skipped))
        skipped = starts_with_one_of(text, WHITE_SPACE) ? 1 : input_ptx_comment(text);
    return bytes_start_with(text, ".version");
}

bool input_is_bitcode(struct bytes data)
{
    return bytes_start_with(data, "BC\xC0\xDE") ||
           bytes_start_with(data, "\xDE\xC0\x17\x0B"); /* in LLVM's wrapper */
}

enum input_type input_type_of(struct bytes data)
{
    if (bytes_start_with(data, ELFMAG)) {
        struct reader reader = {bytes_after(data, offsetof(Elf64_Ehdr, e_machine)), false};
        return (reader_u32(&reader) & 0xFFFF) == EM_CUDA ? INPUT_CUBIN : INPUT_OBJECT;
    }
    if (bytes_start_with(data, FATBIN_MAGIC))
        return INPUT_FATBIN;
    if (bytes_start_with(data, LTOIR_MAGIC) || input_is_bitcode(data))
        return INPUT_LTOIR;
    if (bytes_start_with(data, ARMAG) || bytes_start_with(data, THIN_ARCHIVE_MAGIC))
        return INPUT_LIBRARY;
    return is_ptx(data) ? INPUT_PTX : INPUT_CUDA;
}
