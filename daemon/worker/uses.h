/* Notices when a source takes something from its surroundings, such as its own name or the date.
 *
 * No search of the text could tell: `##` can spell __FILE__, and most headers mention it in a macro
 * that is never expanded. Nor could a search of the code, which may hold only a hash of the name.
 * But NVRTC's front end copies each such text with memcpy() or strcpy() as it uses it, so this
 * program defines those two. The start-up test checks that every way is noticed. */
#pragma once

#include <stdbool.h>

struct uses {
    bool name;         /* the source's path */
    bool made_up_name; /* that of the source from which a precompiled header is made */
    bool clock;
    bool line_count; /* of all lines read so far, by which debug information names a lambda */
};

/* `name_end` is how the source's path ends, in characters that need no escape; or NULL. It must
 * last until uses_end(). */
void uses_begin(const char *name_end);
/* NVRTC has been told the time, as ctime() spells it. Each of its runs begins so. */
void uses_note_time(const char *now);
struct uses uses_so_far(void);
void uses_end(void);
