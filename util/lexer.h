/* Reads the start of a CUDA source as the preprocessor would, and stops where it is not sure. */
#pragma once

#include "util/buffer.h"

struct lexer {
    struct bytes rest;
    size_t line;            /* the number of the line that `rest` begins in */
    const char *line_start; /* after the last newline that was in no comment */
};

/* It ends before whatever compilers or standards disagree on: a lone CR, a trigraph, blanks after a
 * line's backslash, or a backslash that could split a comment's mark. */
struct lexer lexer_new(struct bytes source);
/* Skips blanks and comments, and says whether `text` comes next. */
bool lexer_is_at(struct lexer *lexer, const char *text);
/* A word, a number, a literal or one character. Empty at the end, and at what it cannot read. */
struct bytes lexer_token(struct lexer *lexer);
/* The rest of the line with its newline, and with the lines that a backslash joins to it. Empty if
 * it has no end, or if a comment or a raw string may go on beyond it. */
struct bytes lexer_line(struct lexer *lexer);
/* Skips the blanks and comments that end this line, and its newline. False if a token comes first.
 */
bool lexer_end_line(struct lexer *lexer);

struct bytes after_blanks(struct bytes text);
/* The identifier that `text` begins with; or empty. */
struct bytes word_at(struct bytes text);
/* Takes the next identifier or number off `text`, even from a comment or a literal; or nothing. */
struct bytes next_word(struct bytes *text);
