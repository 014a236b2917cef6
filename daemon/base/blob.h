/* Bytes with several holders. */
#pragma once

#include "util/buffer.h"

struct blob {
    unsigned holders;
    size_t size;
    char data[];
};

struct blob *blob_new(struct bytes bytes);
struct blob *blob_hold(struct blob *blob);
void blob_release(struct blob *blob);
