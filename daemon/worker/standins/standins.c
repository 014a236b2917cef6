#include "daemon/worker/standins/standins.h"

#include <string.h>

#include "daemon/base/memory.h"

void text_add_each(struct buffer *out, const char *words, const char *pattern)
{
    for (size_t length; (length = strcspn(words += strspn(words, " "), " ")); words += length) {
        for (const char *at = pattern; *at; at++) {
            if (*at == '@')
                buffer_add(out, words, length);
            else
                buffer_add_char(out, *at);
        }
    }
}

/* Under NVRTC, these files define what a stand-in defines too. The #if around that text is changed
 * to skip it if the stand-in came first. A source that has no stand-in compiles as it did. */
static const struct clash {
    const char *file_name, *text, *condition;
} clashes[] = {
    {"cuda_pipeline_helpers.h", "typedef unsigned long long uint64_t", "#ifndef " INT64_IS_LONG},
    {"cuda_awbarrier_helpers.h", "typedef unsigned long long uint64_t", "#ifndef " INT64_IS_LONG},
    {"cmath", "define INFINITY", "#ifndef " HAS_INFINITY},
};

static char *find(const struct buffer *content, const char *text)
{
    return content->size ? memmem(content->data, content->size, text, strlen(text)) : NULL;
}

/* Blanks keep the file's size, which debug information records. */
static void replace_condition(struct buffer *content, const struct clash *clash)
{
    char *line = find(content, clash->text);
    for (char *end = line;
         line && (line = memrchr(content->data, '\n', (size_t)(end - content->data))); end = line) {
        struct bytes text = {line + 1, (size_t)(end - line - 1)};
        if (!bytes_start_with(text, "#if") && !bytes_start_with(text, "# if"))
            continue;
        size_t size = strlen(clash->condition);
        if (size <= text.size)
            memcpy(memset(line + 1, ' ', text.size), clash->condition, size);
        return;
    }
}

/* Kernels include cuda.h for types such as CUtensorMap, and NVRTC refuses any declaration of a host
 * function. Other headers put CUDAAPI where __device__ may not stand, so it is empty afterwards. */
static void declare_driver_for_device(struct buffer *content)
{
    static const char windows[] = "#ifdef _WIN32\n#define CUDAAPI __stdcall",
                      device[] = "#if 1       \n#define CUDAAPI __device__";
    _Static_assert(sizeof windows == sizeof device, "one overwrites the other");
    char *at = find(content, windows);
    if (!at)
        return;
    memcpy(at, device, sizeof device - 1);
    buffer_add_text(content, "\n#undef CUDAAPI\n#define CUDAAPI\n");
    if (content->failed)
        memory_exhausted();
}

void standins_reconcile(const char *file_name, struct buffer *content)
{
    for (const struct clash *clash = clashes; clash < clashes + COUNT(clashes); clash++)
        if (strcmp(file_name, clash->file_name) == 0)
            replace_condition(content, clash);
    if (strcmp(file_name, "cuda.h") == 0)
        declare_driver_for_device(content);
}

static void add_one(const struct standin *standin, void (*add)(const char *name, const char *text))
{
    struct buffer text = {0};
    if (!standin->repeatable)
        buffer_add_text(&text, "#pragma once\n");
    if (standin->text)
        text_add_each(&text, standin->name, standin->text);
    if (standin->write)
        standin->write(&text);
    if (text.failed)
        memory_exhausted();
    add(standin->name, buffer_text(&text));
    buffer_free(&text);
}

void standins_each(void (*add)(const char *name, const char *text))
{
    const struct standin *const tables[] = {standins_c, standins_cxx};
    for (size_t i = 0; i < COUNT(tables); i++)
        for (const struct standin *standin = tables[i]; standin->name; standin++)
            add_one(standin, add);
}
