/* What the preload knows of a program.
 *
 * The caller's handle is the real library's, and that library sees every call but a compile that
 * the daemon serves. So it judges the arguments, and can take over at any point. */
#pragma once

#include <stdbool.h>

#include "client/preload/nvrtc/library.h"
#include "client/preload/nvrtc/route.h"

typedef int flow_callback(void *payload, void *reserved);

struct program {
    struct program *next;
    struct library *library;
    nvrtc_handle handle;
    char *name;
    cupj_request *request;
    const char *obstacle; /* why only the real library can compile it; or NULL */
    flow_callback *callback;
    void *payload;

    /* While `served`, the result stands for a compile that the real library has not made. The
     * result is kept to the end, since the caller has pointers to its names. */
    bool served;
    cupj_result *result;
    char **options;
    int option_count;
};

/* Does nothing if libcupj or memory is lacking: the program is then the real library's alone. */
void program_add(struct library *library, nvrtc_handle handle, const char *source, const char *name,
                 int header_count, const char *const *headers, const char *const *header_names);
void program_add_name(struct program *program, const char *expression);
/* NULL for a handle that is not known. */
struct program *program_find(nvrtc_handle handle);
void program_remove(nvrtc_handle handle);

/* Decides where a compile goes: to the daemon if that can serve it, and otherwise to the real
 * library. */
int compile(struct library *library, nvrtc_handle handle, int count, const char *const *options);
/* Brings the real library up to date, by making the compile that it was spared, and leaves the
 * program to it. For the rare call whose answer only it knows. Takes NULL. */
void compile_catch_up(struct program *program, const char *why);
