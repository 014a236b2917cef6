/* How a call enters the preload.
 *
 * entry.S saves a call's registers, asks one of the enter_*() functions where to go on, restores
 * them and jumps there. So the function that finally runs sees the original caller, which dlsym()
 * goes by, and gets all its arguments, also if nobody here knows what they are. */
#pragma once

/* The entry points that dlsym() can hand out: enough for some eighty copies of NVRTC. */
#define SLOT_COUNT 2048
#define SLOT_SIZE 32

#ifndef __ASSEMBLER__
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

struct call {
    void *arguments[6]; /* the first integers and pointers */
    const void *caller; /* its return address */
};

extern const char entry_slots[SLOT_COUNT][SLOT_SIZE];
/* Returns its first argument. */
void *entry_return(void *result);

/* Each of these returns the function to go on to. */
void *enter_dlsym(struct call *call);
void *enter_slot(struct call *call, uintptr_t slot);
/* For a program that is linked against NVRTC. The version's name follows the NUL of `name`. */
void *enter_linked(struct call *call, const char *name);
/* These are entered as they are. */
char *enter_getenv(const char *name);
FILE *enter_fopen(const char *path, const char *mode);
FILE *enter_fopen64(const char *path, const char *mode);
int enter_fclose(FILE *stream);
int enter_mkdir(const char *path, mode_t mode);
void enter_exit(int status);

/* What one of them returns to end the call with `result`. */
static inline void *call_answer(struct call *call, void *result)
{
    call->arguments[0] = result;
    return entry_return;
}
#endif
