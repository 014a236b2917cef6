/* A program that is linked against a function that cupj does not know calls it directly, unseen. */
#pragma once

#include <stdbool.h>

enum {
    IMPORT_NAME_SIZE = 64
};

/* Whether anything in the process is linked against such a function, and its name if so. */
bool imports_find_unknown(char name[IMPORT_NAME_SIZE]);
