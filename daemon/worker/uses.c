#include "daemon/worker/uses.h"

#include <stdio.h>
#include <string.h>

#include "daemon/job/job.h"
#include "daemon/worker/work.h"

#define LINE_COUNT_TEXT " type at line "

static struct {
    bool is_on;
    const char *name_end;
    const char *now;
    char date[16], time[16]; /* in quotes */
    /* The front end sets itself up between its two copies of `now`, and copies the name there. */
    unsigned copies_of_now;
    const void *definer; /* the code that copies the date and the time to define their macros */
    struct uses uses;
} watch;

void uses_begin(const char *name_end)
{
    watch = (__typeof__(watch)){.name_end = name_end, .now = "", .is_on = true};
}

void uses_note_time(const char *now)
{
    watch.now = now;
    watch.copies_of_now = 0;
    watch.definer = NULL;
    snprintf(watch.date, sizeof watch.date, "\"%.7s%.4s\"", now + 4, now + 20);
    snprintf(watch.time, sizeof watch.time, "\"%.8s\"", now + 11);
}

struct uses uses_so_far(void)
{
    struct uses uses = watch.uses;
    uses.name |= watch.copies_of_now < 2;
    return uses;
}

void uses_end(void)
{
    watch.is_on = false;
}

static bool ends_with(struct bytes text, const char *end)
{
    return end && text.size >= strlen(end) &&
           bytes_equal(bytes_after(text, text.size - strlen(end)), bytes_of(end));
}

/* A macro's expansion is one string literal, and perhaps a mark after it. */
static void see_literal(struct bytes text, const void *client)
{
    size_t end = 1;
    while (end < text.size && text.data[end] != '"')
        end += text.data[end] == '\\' ? 2 : 1;
    if (end >= text.size || end + 2 < text.size)
        return;
    struct bytes inside = {text.data, end}, literal = {text.data, end + 1};
    watch.uses.name |= ends_with(inside, watch.name_end);
    watch.uses.made_up_name |= ends_with(inside, PCH_SOURCE_NAME);
    if (bytes_equal(literal, bytes_of(watch.date)) || bytes_equal(literal, bytes_of(watch.time))) {
        watch.definer = watch.definer ? watch.definer : client;
        watch.uses.clock |= client != watch.definer;
    }
}

/* This file is compiled with -fno-builtin, or the compiler would have these two call themselves. */
INTERPOSED void *uses_memcpy(void *to, const void *from, size_t size) __asm__("memcpy");
INTERPOSED char *uses_strcpy(char *to, const char *from) __asm__("strcpy");

void *uses_memcpy(void *to, const void *from, size_t size)
{
    if (size && watch.is_on && *(const char *)from == '"')
        see_literal((struct bytes){from, size}, __builtin_return_address(0));
    else if (size == sizeof LINE_COUNT_TEXT - 1 && watch.is_on)
        watch.uses.line_count |= memcmp(from, LINE_COUNT_TEXT, size) == 0;
    return memmove(to, from, size);
}

/* __builtin_FILE() and __builtin_source_location() come this way. */
char *uses_strcpy(char *to, const char *from)
{
    if (watch.is_on && strcmp(from, watch.now) == 0)
        watch.copies_of_now++;
    else if (watch.is_on && watch.copies_of_now >= 2)
        watch.uses.name |= ends_with(bytes_of(from), watch.name_end);
    stpcpy(to, from);
    return to;
}
