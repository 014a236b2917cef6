/* The traced process: which program it is, and the way to its notes. */
#pragma once

#include "client/preload/tools/notes.h"
#include "client/preload/tools/table.h"

/* A shell reads variables and folders without the calls that have hooks, and decides by them. So
 * it may only run one command whose words are all spelled out. This refuses any script but a
 * wrapper such as `exec gcc-12 "$@"`. */
void shell_check_script(struct notes *notes, const char *path);

#define FAILED_WRITE "one of its reads or writes failed, as on a full disk"

/* Before the tracer has started, keeps the name so that it is noted then. Takes no lock. */
void process_remember_variable(const char *name);
/* The priority of the tracer's constructor. */
#define TRACER_STARTS 101
/* From now on it notes into `others`, as if it had just begun. */
void process_start_over(struct notes *others);
/* The path of its file. */
const char *process_program(void);
enum habit process_habit(void);
/* Whether it is gcc with -E. */
bool process_only_preprocesses(void);
int process_notes_fd(void);
/* NULL if there is nothing to note: the result is refused, or the call is the tracer's own.
 * Otherwise process_leave() must follow. It puts errno back. */
struct notes *process_enter(void);
void process_leave(void);
/* The process is about to end, and will flush its streams if `flushes`. */
void process_end(bool flushes);
