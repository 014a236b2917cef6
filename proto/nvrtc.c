#include "proto/nvrtc.h"

#include <string.h>

#include "util/buffer.h"

bool nvrtc_output_type(const char *function, char type[OUTPUT_TYPE_SIZE], bool *sizes)
{
    if (!text_starts_with(function, "nvrtcGet"))
        return false;
    struct bytes name = bytes_of(function + strlen("nvrtcGet"));
    bool ends_in_size = name.size > 4 && strcmp(name.data + name.size - 4, "Size") == 0;
    name.size -= ends_in_size ? 4 : 0;
    if (bytes_equal(name, bytes_of("NVVM"))) /* CUDA 12's other name for it */
        name = bytes_of("LTOIR");
    if (name.size >= OUTPUT_TYPE_SIZE)
        return false;
    /* Not tolower(): in a Turkish locale, it leaves the I. */
    for (size_t i = 0; i < name.size; i++)
        type[i] = name.data[i] + (name.data[i] >= 'A' && name.data[i] <= 'Z' ? 'a' - 'A' : 0);
    type[name.size] = '\0';
    *sizes = ends_in_size;
    return true;
}
