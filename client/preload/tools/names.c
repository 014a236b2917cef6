#include "client/preload/tools/names.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/random_name.h"

/* A placeholder is this and a letter for the name. This twice stands for itself. */
#define ESCAPE NAME_PLACEHOLDER
#define LONGEST_EXTENSION 6

static bool add(struct names *names, struct bytes name)
{
    for (size_t i = 0; i < names->count; i++)
        if (bytes_equal(names->items[i], name))
            return true;
    if (names->count == MOST_NAMES || name.size < SHORTEST_RANDOM_NAME || !path_is_plain(name))
        return false;
    names->items[names->count++] = name;
    return true;
}

bool names_add(struct names *names, const char *path)
{
    return add(names, bytes_of(path));
}

static struct bytes without_extensions(struct bytes name)
{
    size_t at = name.size;
    while (at && name.size - at < LONGEST_EXTENSION && islower((uint8_t)name.data[at - 1]))
        at--;
    bool has_one = at && at < name.size && name.data[at - 1] == '.';
    return has_one ? without_extensions((struct bytes){name.data, at - 1}) : name;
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

void names_find(struct names *names, const char *path, const char *cwd)
{
    for (const char *at = path; *(at += strspn(at, "/")); at = strchrnul(at, '/')) {
        struct bytes name = {at, strcspn(at, "/")};
        struct bytes folder =
            at > path ? (struct bytes){path, (size_t)(at - path) - 1} : bytes_of(cwd);
        if (!at[name.size])
            name = without_extensions(name);
        /* is_temporary() asks the disk, and so comes last. */
        if (name_is_random(name, folder, false) ||
            (name_is_random(name, folder, true) && is_temporary(folder)))
            add(names, name);
    }
}

static bool has(struct bytes text, struct bytes name)
{
    return text.size && memmem(text.data, text.size, name.data, name.size);
}

void names_drop(struct names *names, struct bytes text)
{
    size_t kept = 0;
    for (size_t i = 0; i < names->count; i++)
        if (!has(text, names->items[i]))
            names->items[kept++] = names->items[i];
    names->count = kept;
}

static struct bytes name_at(const struct names *names, size_t index)
{
    return index < names->count
               ? names->items[index]
               : bytes_of(index == names->count && names->output ? names->output : "");
}

static name_set search(const struct names *names, size_t count, struct bytes where,
                       bool (*shows)(struct bytes where, struct bytes name))
{
    name_set found = 0;
    for (size_t i = 0; i < count; i++)
        if (name_at(names, i).size && shows(where, name_at(names, i)))
            found |= 1U << i;
    return found;
}

name_set names_without_placeholder(const struct names *names)
{
    return 1U << names->count;
}

name_set names_in_text(const struct names *names, struct bytes text)
{
    return search(names, names->count, text, has);
}

/* Under -g, ptxas records its command, with only the last part of the output's path. */
static bool shows_path(struct bytes code, struct bytes path)
{
    const char *slash = memrchr(path.data, '/', path.size);
    char option[sizeof "-o " + NAME_MAX] = "";
    if (slash)
        snprintf(option, sizeof option, "-o %.*s", (int)(path.data + path.size - slash - 1),
                 slash + 1);
    return code_shows(code, path) || (slash && bytes_contain(code, option));
}

name_set names_in_code(const struct names *names, struct bytes code)
{
    return search(names, names->count + 1, code, shows_path);
}

void names_spell(const struct names *names, name_set set, struct buffer *out)
{
    for (size_t i = 0; i <= names->count; i++)
        if (set & 1U << i)
            buffer_add_sized(out, name_at(names, i));
}

/* The longest name that `text` has at `at` as part of a path, or -1. A folder may be called
 * "warning", and a log's warnings are not about it. */
static int name_in_path(const struct names *names, struct bytes text, size_t at)
{
    int best = -1;
    for (int i = 0; i < (int)names->count; i++) {
        struct bytes name = names->items[i];
        if (name.size > text.size - at || memcmp(text.data + at, name.data, name.size) != 0 ||
            (best >= 0 && name.size < names->items[best].size))
            continue;
        struct bytes rest = bytes_after(text, at + name.size);
        if ((at && text.data[at - 1] == '/') || has(name, bytes_of("/")) ||
            has(name, bytes_of(".")) || bytes_start_with(rest, "/") ||
            (rest.size > 1 && rest.data[0] == '.' && islower((uint8_t)rest.data[1])))
            best = i;
    }
    return best;
}

name_set names_mask(const struct names *names, struct bytes text, struct buffer *out)
{
    size_t start = out->size;
    if (!names_in_text(names, text) && !has(text, (struct bytes){&(char){ESCAPE}, 1})) {
        buffer_add_bytes(out, text);
        return 0;
    }
    for (size_t at = 0; at < text.size;) {
        int index = name_in_path(names, text, at);
        if (index >= 0 || text.data[at] == ESCAPE)
            buffer_add_char(out, ESCAPE);
        buffer_add_char(out, index >= 0 ? (char)('a' + index) : text.data[at]);
        at += index >= 0 ? names->items[index].size : 1;
    }
    return names_in_text(names, bytes_after(buffer_bytes(out), start));
}

void names_unmask(const struct names *names, struct bytes text, struct buffer *out)
{
    for (const char *at; text.size > 1 && (at = memchr(text.data, ESCAPE, text.size - 1));) {
        size_t index = (size_t)(at[1] - 'a');
        buffer_add(out, text.data, (size_t)(at - text.data));
        buffer_add_bytes(out, index < names->count ? names->items[index] : (struct bytes){at, 1});
        text = bytes_after(text, (size_t)(at - text.data) + 2);
    }
    buffer_add_bytes(out, text);
}
