/* Tells which of a source's declarations NVRTC treats the same if they come from a header.
 *
 * Those are types, templates and functions. A constant, or anything else that only this source can
 * see, draws a warning if it is never used; in a header it would not. */
#pragma once

#include "daemon/base/string_set.h"
#include "daemon/base/strings.h"
#include "daemon/job/lexer.h"

struct declarations {
    const struct string_set *macros; /* the caller sets this to those that the user has defined */

    /* They may record the source's name, as assert() does. */
    bool may_name_source;
    bool has_function;
    /* All but the compiler's own. As a macro, any could spell __FILE__ or a _Pragma. */
    struct strings words;
    /* Those outside all brackets. As a macro, any could declare a constant. */
    struct strings outer_words;
    struct strings trusted_macros; /* the compiler's own */
};

/* Reads up to the end of the last line before the next directive. Returns NULL, or else what stands
 * in the way, such as "a variable"; the lexer is then at the start of that. */
const char *declarations_read(struct lexer *lexer, struct arena *arena, struct declarations *out);
