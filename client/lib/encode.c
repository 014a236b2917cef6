#include "client/lib/encode.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "proto/arch.h"
#include "proto/input.h"
#include "proto/jit.h"
#include "proto/message.h"

struct name {
    struct name *older;
    const char *library, *name;
    char build_id[]; /* and then those two */
};

static const struct name *find(const struct nvrtc_names *names, const char *build_id,
                               const char *library)
{
    const struct name *each = names ? names->newest : NULL;
    while (each && (strcmp(each->build_id, build_id) != 0 ||
                    (library && strcmp(each->library, library) != 0)))
        each = each->older;
    return each;
}

/* `build_id` itself if it has no other name, or if `names` is NULL. `library` may be NULL. */
static const char *nvrtc_names_get(const struct nvrtc_names *names, const char *build_id,
                                   const char *library)
{
    const struct name *found = find(names, build_id, library);
    found = found ? found : find(names, build_id, NULL);
    return found ? found->name : build_id;
}

bool nvrtc_names_set(struct nvrtc_names *names, const char *build_id, const char *library,
                     const char *name)
{
    const struct name *old = find(names, build_id, library);
    if (old && strcmp(old->name, name) == 0)
        return true;
    struct name *new = malloc(sizeof *new + strlen(build_id) + strlen(library) + strlen(name) + 3);
    if (!new)
        return false;
    char *second = stpcpy(new->build_id, build_id) + 1, *third = stpcpy(second, library) + 1;
    stpcpy(third, name);
    new->library = second;
    new->name = third;
    new->older = names->newest;
    while (!atomic_compare_exchange_weak(&names->newest, &new->older, new))
        continue;
    return true;
}

void nvrtc_names_free(struct nvrtc_names *names)
{
    for (struct name *each = names->newest, *older; each; each = older) {
        older = each->older;
        free(each);
    }
}

/* A value of an op up to this long goes as a string, since only some fields take a blob. */
#define SHORT_VALUE (4 * KIB)

#define BIT(tag) (1U << (tag))
#define SOURCE_ITEMS (BIT(ITEM_OPTION) | BIT(ITEM_HEADER) | BIT(ITEM_NAME))

/* The items from one input up to the next, or those before the first. */
struct section {
    struct reader items;
    unsigned tags; /* a BIT for each that occurs */
    const char *type;
};

/* What holds for the whole request, wherever it stands in the log. */
struct settings {
    const char *fields[FIELD_COUNT];
    const char *jit[JIT_COUNT];
    bool has_jit, has_arch, has_arch_option;
};

static struct settings gather_settings(const cupj_request *request)
{
    struct settings settings = {0};
    struct item item;
    for (struct reader items = request_items(request); item_next(&items, &item);) {
        int index;
        if (item.tag == ITEM_FIELD && (index = word_find(field_words, item.key)) >= 0)
            settings.fields[index] = item.value.data;
        else if (item.tag == ITEM_JIT && (index = jit_find(item.key)) >= 0)
            settings.jit[index] = item.value.data;
        else if (item.tag == ITEM_OPTION)
            settings.has_arch_option |= arch_option_value(item.value.data, &(bool){false}) != NULL;
        settings.has_jit |= item.tag == ITEM_JIT;
        settings.has_arch |= item.tag == ITEM_ARCH;
    }
    return settings;
}

static struct section take_section(struct reader *items)
{
    struct section section = {.items = *items};
    struct item item;
    for (struct reader ahead = *items; item_next(&ahead, &item) && item.tag != ITEM_INPUT;) {
        section.tags |= BIT(item.tag);
        if (item.tag == ITEM_TYPE)
            section.type = item.value.data;
        *items = ahead;
    }
    section.items.left.size -= items->left.size;
    return section;
}

static bool is_source(const char *type, struct bytes data)
{
    return type ? strcmp(type, input_type_words[INPUT_CUDA]) == 0
                : input_type_of(data) == INPUT_CUDA;
}

static bool is_word_byte(char c)
{
    return isalnum((unsigned char)c) || c == '_';
}

/* Whether `text` has the name that `expression` is about: f, in &space::f<int>. */
static bool mentions(struct bytes text, const char *expression)
{
    size_t end = strcspn(expression, "<"), start = end;
    while (start > 0 && !strchr(":& ", expression[start - 1]))
        start--;
    for (const char *at;
         end > start && (at = memmem(text.data, text.size, expression + start, end - start));) {
        bool inside_a_word = at > text.data && is_word_byte(at[-1]);
        text = bytes_after(text, (size_t)(at - text.data) + end - start);
        if (!inside_a_word && !is_word_byte(text.size ? text.data[0] : ' '))
            return true;
    }
    return false;
}

/* A name expression for all sources is an error in one that does not know the name. So it goes to
 * those that mention it; or, as a header may declare it, to all if none does. */
static bool is_meant_for(const struct item *input, const char *expression, struct reader all)
{
    if (mentions(input->value, expression))
        return true;
    struct item item;
    while (item_next(&all, &item))
        if (item.tag == ITEM_INPUT && is_source(NULL, item.value) &&
            mentions(item.value, expression))
            return false;
    return true;
}

static void write_item(struct writer *writer, const struct item *item)
{
    if (item->tag == ITEM_HEADER)
        writer_blob(writer, item->key, item->value);
    else
        writer_exact(writer, NULL, item->value);
}

static void write_input(struct writer *writer, const cupj_request *request,
                        const struct item *input, const struct section *shared,
                        const struct section *own)
{
    static const struct {
        enum item_tag tag;
        const char *key, *brackets;
    } lists[] = {
        {ITEM_OPTION, "options", "[]"},
        {ITEM_HEADER, "headers", "{}"},
        {ITEM_NAME, "names", "[]"},
    };
    writer_open(writer, NULL, '{');
    if (own->type)
        writer_text(writer, "type", own->type);
    if (input->key[0])
        writer_exact(writer, "name", bytes_of(input->key));
    writer_blob(writer, "data", input->value);
    for (size_t i = 0; i < COUNT(lists); i++) {
        if (!((shared->tags | own->tags) & BIT(lists[i].tag)))
            continue;
        writer_open(writer, lists[i].key, lists[i].brackets[0]);
        struct item item;
        for (struct reader items = shared->items; item_next(&items, &item);)
            if (item.tag == lists[i].tag &&
                (item.tag != ITEM_NAME ||
                 is_meant_for(input, item.value.data, request_items(request))))
                write_item(writer, &item);
        for (struct reader items = own->items; item_next(&items, &item);)
            if (item.tag == lists[i].tag)
                write_item(writer, &item);
        writer_close(writer, lists[i].brackets[1]);
    }
    writer_close(writer, '}');
}

static bool write_inputs(struct writer *writer, const cupj_request *request, struct error *error)
{
    struct reader items = request_items(request);
    const struct section shared = take_section(&items), nothing = {0};
    bool has_shared = shared.tags & SOURCE_ITEMS, has_source = false;

    writer_open(writer, "inputs", '[');
    for (struct item input; item_next(&items, &input);) {
        struct section own = take_section(&items);
        bool shares = has_shared && is_source(own.type, input.value);
        write_input(writer, request, &input, shares ? &shared : &nothing, &own);
        has_source |= shares;
    }
    writer_close(writer, ']');

    if (has_source || !has_shared)
        return true;
    error_set(
        error, CODE_BAD_REQUEST,
        "compiler options, headers or name expressions are given, but no input is CUDA source");
    return error_hint(error, "leave them out; PTX and binary inputs take JIT options");
}

static void write_archs(struct writer *writer, const cupj_request *request,
                        const struct settings *settings)
{
    const char *native = settings->fields[FIELD_NATIVE];
    if (!settings->has_arch) {
        if (native && !settings->has_arch_option)
            writer_text(writer, "arch", native);
        return;
    }
    struct item item;
    writer_open(writer, "arch", '[');
    for (struct reader items = request_items(request); item_next(&items, &item);) {
        if (item.tag != ITEM_ARCH)
            continue;
        bool replaced = native && strcmp(item.value.data, "native") == 0;
        writer_text(writer, NULL, replaced ? native : item.value.data);
    }
    writer_close(writer, ']');
}

static void write_jit_option(struct writer *writer, const struct jit_option *option,
                             const char *text)
{
    uint64_t number = 0;
    switch (option->type) {
    case JIT_NUMBER:
        parse_number(text, &number);
        writer_number(writer, option->name, number);
        break;
    case JIT_SWITCH:
    case JIT_BOOLEAN:
        writer_bool(writer, option->name, is_true(text));
        break;
    case JIT_CHOICE:
        writer_text(writer, option->name, text);
        break;
    case JIT_LIST:
        writer_open(writer, option->name, '[');
        for (struct bytes element; list_next(&text, &element);)
            writer_string(writer, NULL, element);
        writer_close(writer, ']');
        break;
    }
}

static void write_jit(struct writer *writer, const struct settings *settings)
{
    writer_open(writer, "jit", '{');
    for (int key = 0; key < JIT_COUNT; key++)
        if (settings->jit[key])
            write_jit_option(writer, &jit_options[key], settings->jit[key]);
    writer_close(writer, '}');
}

static bool write_build(struct writer *writer, const cupj_request *request,
                        const struct envelope *envelope, struct error *error)
{
    struct settings settings = gather_settings(request);
    const char **fields = settings.fields;
    if (!fields[FIELD_CWD])
        fields[FIELD_CWD] = envelope->cwd;
    if (fields[FIELD_TOOLKIT] && is_true(fields[FIELD_EXACT]))
        fields[FIELD_TOOLKIT] =
            nvrtc_names_get(envelope->toolkits, fields[FIELD_TOOLKIT], fields[FIELD_NVRTC]);
    fields[FIELD_FILES] = envelope->trusted && request_offers_files(request) ? "true" : NULL;

    writer_text(writer, "op", "build");
    writer_bool(writer, "raw", true);
    for (int field = 0; field < FIELD_NATIVE; field++)
        if (fields[field])
            writer_exact(writer, field_words[field], bytes_of(fields[field]));
    for (int field = FIELD_VERIFY; field < FIELD_COUNT; field++)
        if (is_true(fields[field]))
            writer_bool(writer, field_words[field], true);
    write_archs(writer, request, &settings);
    if (settings.has_jit)
        write_jit(writer, &settings);
    return write_inputs(writer, request, error);
}

static bool write_call(struct writer *writer, const cupj_request *request)
{
    struct item item;
    for (struct reader items = request_items(request); item_next(&items, &item);) {
        if (item.tag == ITEM_OP)
            writer_string(writer, "op", item.value);
        else if (item.tag == ITEM_TRUE)
            writer_bool(writer, item.key, true);
        else if (item.tag == ITEM_NUMBER)
            writer_json(writer, item.key, item.value);
        else if (item.value.size <= SHORT_VALUE)
            writer_exact(writer, item.key, item.value);
        else
            writer_blob(writer, item.key, item.value);
    }
    return true;
}

/* The daemon would refuse these too, but at the cost of the other requests on the connection. */
static bool check_size(const struct writer *writer, struct error *error)
{
    if (writer->line.size >= LIMIT_LINE_BYTES)
        return error_limit(error, CODE_TOO_LARGE, "the options and names", LIMIT_LINE_BYTES);
    if (writer->line.size + writer->blob_size >= LIMIT_REQUEST_BYTES)
        return error_limit(error, CODE_TOO_LARGE, "the request", LIMIT_REQUEST_BYTES);
    return true;
}

bool encode_request(const cupj_request *request, const struct envelope *envelope,
                    struct buffer *message, struct error *error)
{
    struct writer writer = {0};
    writer_open(&writer, NULL, '{');
    writer_number(&writer, "id", envelope->id);
    bool written = request_op(request) ? write_call(&writer, request)
                                       : write_build(&writer, request, envelope, error);
    written = written && check_size(&writer, error);
    struct buffer finished = writer_finish(&writer);
    if (written && finished.failed)
        written = error_no_memory(error);
    if (written)
        *message = finished;
    else
        buffer_free(&finished);
    return written;
}
