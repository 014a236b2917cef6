#include "daemon/base/blob.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/memory.h"

struct blob *blob_new(struct bytes bytes)
{
    struct blob *blob = memory_resize(NULL, 1, sizeof *blob + bytes.size);
    blob->holders = 1;
    blob->size = bytes.size;
    memcpy(blob->data, bytes.data, bytes.size);
    return blob;
}

struct blob *blob_hold(struct blob *blob)
{
    if (blob)
        blob->holders++;
    return blob;
}

void blob_release(struct blob *blob)
{
    if (blob && --blob->holders == 0)
        free(blob);
}
