#include "client/preload/tools/places.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/protocol.h"
#include "util/random_name.h"
#include "util/text.h"

/* A placeholder is this and a letter for the place. This twice stands for itself. */
#define ESCAPE NAME_PLACEHOLDER
/* With a longer one, a plain run may fail for the lengths of the paths that it makes from it. */
#define LONGEST_PLACE 1024

static bool is_in_path(char c)
{
    return isalnum((uint8_t)c) || (c && strchr("_-+./@", c)) || (uint8_t)c >= 0x80;
}

bool path_is_spelled_alike(struct bytes path, bool in_code, bool in_dependencies)
{
    for (size_t i = 0; i < path.size; i++)
        if (path.data[i] == ' ' ? in_dependencies
                                : !is_in_path(path.data[i]) || (in_code && path.data[i] & 0x80))
            return false;
    return path.size && path.size <= LONGEST_PLACE && !strchr("-@ ", path.data[0]) &&
           utf8_valid(path);
}

static bool is_temporary(struct bytes folder)
{
    static const char *const variables[] = {"TMPDIR", "TEMP", "TMP"};
    char path[PATH_MAX], real[PATH_MAX], chosen[PATH_MAX];
    snprintf(path, sizeof path, "%.*s", (int)folder.size, folder.data);
    for (size_t i = 0; i < COUNT(variables); i++) {
        const char *value = secure_getenv(variables[i]);
        if (value && realpath(value, chosen) && realpath(path, real) && strcmp(chosen, real) == 0)
            return true;
    }
    return false;
}

struct bytes path_random_start(const char *path, const char *cwd)
{
    struct bytes start = {path, 0};
    for (const char *at = path; *(at += strspn(at, "/")); at = strchrnul(at, '/')) {
        struct bytes name = {at, strcspn(at, "/")};
        struct bytes folder =
            at > path ? (struct bytes){path, (size_t)(at - path) - 1} : bytes_of(cwd);
        /* is_temporary() asks the disk, and so comes last. */
        if (name_is_random(name, folder, false) ||
            (name_is_random(name, folder, true) && is_temporary(folder)))
            start.size = (size_t)(at - path) + name.size;
    }
    return start;
}

bool path_is_within(const char *path, struct bytes folder)
{
    return strncmp(path, folder.data, folder.size) == 0 &&
           (!path[folder.size] || path[folder.size] == '/');
}

/* Where the text next has `item`, and not just the start of a longer name; or NULL. */
static const char *find(struct bytes text, const char *from, struct bytes item)
{
    const char *end = text.data + text.size;
    for (; item.size && (from = memmem(from, (size_t)(end - from), item.data, item.size)); from++)
        if (from + item.size == end || !isalnum((uint8_t)from[item.size]))
            return from;
    return NULL;
}

/* Most places contain the source's name or its folder, and need no search if that is absent. */
place_set places_in_text(const struct places *places, struct bytes text)
{
    place_set found = 0;
    for (int place = PLACE_NAME; place >= 0 && text.size; place--) {
        struct bytes item = places->items[place];
        bool may_be = place != PLACE_OUTPUT && item.size;
        for (int part = place + 1; part <= PLACE_NAME && may_be; part++)
            may_be = part == PLACE_OUTPUT || found & AT(part) ||
                     !find(item, item.data, places->items[part]);
        if (may_be && find(text, text.data, item))
            found |= AT(place);
    }
    return found;
}

/* A name alone is also the start of longer ones, as k.cu is of k.cudafe1.cpp. */
place_set places_in_code(const struct places *places, struct bytes code)
{
    place_set found = find(code, code.data, places->items[PLACE_NAME]) ? AT_SOURCE : 0;
    for (int place = 0; place < PLACE_NAME; place++)
        if (places->items[place].size && code_shows(code, places->items[place]))
            found |= AT(place);
    return found;
}

void places_spell(const struct places *places, place_set set, struct buffer *out)
{
    for (int place = 0; place < PLACE_COUNT; place++)
        if (set & AT(place))
            buffer_add_sized(out, places->items[place]);
}

int places_find(const struct places *places, const char *path)
{
    int best = -1;
    for (int place = 0; place < PLACE_NAME; place++) {
        struct bytes item = places->items[place];
        if (item.size > (best < 0 ? 0 : places->items[best].size) && path_is_within(path, item))
            best = place;
    }
    return best;
}

void places_add_placeholder(enum place place, struct buffer *out)
{
    buffer_add(out, (char[]){ESCAPE, (char)('a' + place)}, 2);
}

/* Appends a text that gets no placeholder. */
static place_set add_plainly(const struct places *places, struct bytes text, struct buffer *out)
{
    place_set found = places_widen(places_in_text(places, text));
    for (const char *at; text.size && (at = memchr(text.data, ESCAPE, text.size));) {
        buffer_add(out, text.data, (size_t)(at - text.data) + 1);
        buffer_add_char(out, ESCAPE);
        text = bytes_after(text, (size_t)(at - text.data) + 1);
    }
    buffer_add_bytes(out, text);
    return found;
}

place_set places_mask_path(const struct places *places, const char *path, struct buffer *out)
{
    int place = places_find(places, path);
    if (place >= 0) {
        places_add_placeholder((enum place)place, out);
        path += places->items[place].size;
    }
    return add_plainly(places, bytes_of(path), out);
}

/* Where a path in the text next starts with the place; or NULL. */
static const char *find_path(const struct places *places, int place, struct bytes text,
                             const char *from)
{
    for (; (from = find(text, from, places->items[place])); from++) {
        const char *end = from + places->items[place].size;
        char next = end < text.data + text.size ? *end : '\0';
        bool ends_well = place >= PLACE_FOLDER           ? next == '/'
                         : place >= PLACE_TEMPORARY_PATH ? next == '-'
                                                         : !is_in_path(next);
        if (ends_well && (from == text.data || !is_in_path(from[-1])))
            return from;
    }
    return NULL;
}

place_set places_mask_text(const struct places *places, struct bytes text, struct buffer *out)
{
    const char *next[PLACE_NAME] = {0}, *at = text.data;
    place_set found = 0;
    for (int place = 0; place < PLACE_NAME && text.size; place++)
        next[place] = place == PLACE_OUTPUT ? NULL : find_path(places, place, text, at);
    for (;;) {
        int best = -1;
        for (int place = 0; place < PLACE_NAME; place++) {
            if (next[place] && next[place] < at)
                next[place] = find_path(places, place, text, at);
            if (next[place] && (best < 0 || next[place] < next[best] ||
                                (next[place] == next[best] &&
                                 places->items[place].size > places->items[best].size)))
                best = place;
        }
        if (best < 0)
            return found | add_plainly(places, bytes_after(text, (size_t)(at - text.data)), out);
        found |= add_plainly(places, (struct bytes){at, (size_t)(next[best] - at)}, out);
        places_add_placeholder((enum place)best, out);
        at = next[best] + places->items[best].size;
    }
}

void places_unmask(const struct places *places, struct bytes text, struct buffer *out)
{
    for (const char *at; text.size > 1 && (at = memchr(text.data, ESCAPE, text.size - 1));) {
        size_t place = (size_t)(at[1] - 'a');
        buffer_add(out, text.data, (size_t)(at - text.data));
        buffer_add_bytes(out, place < PLACE_COUNT ? places->items[place] : (struct bytes){at, 1});
        text = bytes_after(text, (size_t)(at - text.data) + 2);
    }
    buffer_add_bytes(out, text);
}
