#include "client/lib/request.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "proto/arch.h"
#include "proto/jit.h"
#include "util/text.h"

word_list field_words = {"emit",  "linker",     "toolkit",       "device",       "cwd",
                         "tmp",   "utc_offset", "native",        "nvrtc",        "verify",
                         "exact", "files",      "empty_outputs", "dependencies", NULL};

/* 0 or 1; or -1 for NULL and any other text. */
static int boolean_of(const char *text)
{
    static word_list words = {"false", "true", "0", "1", NULL};
    int index = text ? word_find(words, text) : -1;
    return index < 0 ? -1 : index % 2;
}

bool is_true(const char *text)
{
    return boolean_of(text) == 1;
}

bool parse_number(const char *text, uint64_t *value)
{
    size_t digits = strspn(text, "0123456789");
    if (digits == 0 || text[digits])
        return false;
    *value = strtoull(text, NULL, 10);
    return true;
}

bool list_next(const char **list, struct bytes *element)
{
    if (!*list)
        return false;
    const char *start = *list + strspn(*list, " "), *end = strchrnul(start, ',');
    *list = *end ? end + 1 : NULL;
    while (end > start && end[-1] == ' ')
        end--;
    *element = (struct bytes){start, (size_t)(end - start)};
    return true;
}

void request_add(cupj_request *request, enum item_tag tag, const char *key, struct bytes value)
{
    buffer_add_u32(&request->items, tag);
    buffer_add_sized(&request->items, bytes_of(key));
    buffer_add_sized(&request->items, value);
}

bool request_add_contents(cupj_request *request, const char *key, int fd, size_t limit)
{
    struct buffer *items = &request->items;
    request_add(request, ITEM_BLOB, key, bytes_of(""));
    if (items->failed) {
        errno = ENOMEM;
        return false;
    }
    size_t start = --items->size; /* where the empty value's NUL is */
    bool whole = buffer_read(items, fd, limit);
    uint64_t size = htole64(items->size - start);
    memcpy(items->data + start - sizeof size, &size, sizeof size);
    buffer_add_char(items, '\0');
    return whole;
}

bool request_check(const cupj_request *request, struct error *error)
{
    if (!request || request->items.failed)
        return error_no_memory(error);
    if (request->error.code != CODE_OK)
        *error = request->error;
    return request->error.code == CODE_OK;
}

struct reader request_items(const cupj_request *request)
{
    return (struct reader){.left = buffer_bytes(&request->items)};
}

bool item_next(struct reader *items, struct item *item)
{
    if (!items->left.size)
        return false;
    uint32_t tag = reader_u32(items);
    item->tag = (enum item_tag)tag;
    item->key = reader_sized(items).data;
    item->value = reader_sized(items);
    items->failed |= tag >= ITEM_TAG_COUNT;
    return !items->failed;
}

const char *request_field(const cupj_request *request, enum field field)
{
    const char *value = NULL;
    struct item item;
    for (struct reader items = request_items(request); item_next(&items, &item);)
        if (item.tag == ITEM_FIELD && strcmp(item.key, field_words[field]) == 0)
            value = item.value.data;
    return value;
}

const char *cupj_get(const cupj_request *request, const char *field)
{
    int index = request && field ? word_find(field_words, field) : -1;
    const char *value = index >= 0 ? request_field(request, (enum field)index) : NULL;
    return value ? value : "";
}

const char *request_op(const cupj_request *request)
{
    struct reader items = request_items(request);
    struct item item;
    return item_next(&items, &item) && item.tag == ITEM_OP ? item.value.data : NULL;
}

bool request_offers_files(const cupj_request *request)
{
    int offers = boolean_of(request_field(request, FIELD_FILES));
    return offers < 0 ? !request_op(request) : offers;
}

cupj_request *cupj_request_new(void)
{
    return calloc(1, sizeof(cupj_request));
}

cupj_request *cupj_request_copy(const cupj_request *request)
{
    cupj_request *copy = request ? cupj_request_new() : NULL;
    if (copy && request_check(request, &copy->error))
        buffer_add_bytes(&copy->items, buffer_bytes(&request->items));
    return copy;
}

void cupj_request_free(cupj_request *request)
{
    if (request)
        buffer_free(&request->items);
    free(request);
}

/* Whether a call should go on: none has failed before it, and it has the arguments it needs. */
static bool accepts(cupj_request *request, const char *function, bool complete)
{
    if (!request || request->error.code != CODE_OK)
        return false;
    return complete ||
           error_set(&request->error, CODE_BAD_REQUEST, "%s() was given NULL", function);
}

void cupj_add_input(cupj_request *request, const char *type, const char *name, const void *data,
                    size_t size)
{
    if (!accepts(request, __func__, data || size == 0))
        return;
    if (size > LIMIT_REQUEST_BYTES) {
        error_limit(&request->error, CODE_TOO_LARGE, name ? name : "an input", LIMIT_REQUEST_BYTES);
        return;
    }
    request_add(request, ITEM_INPUT, name ? name : "", (struct bytes){data, size});
    if (type)
        request_add(request, ITEM_TYPE, "", bytes_of(type));
}

void cupj_add_source(cupj_request *request, const char *name, const char *text)
{
    if (accepts(request, __func__, text))
        cupj_add_input(request, input_type_words[INPUT_CUDA], name, text, strlen(text));
}

void cupj_add_file(cupj_request *request, const char *path)
{
    if (!accepts(request, __func__, path))
        return;
    struct buffer contents = {0};
    if (buffer_read_file(&contents, path, LIMIT_REQUEST_BYTES))
        cupj_add_input(request, NULL, path, contents.data, contents.size);
    else if (errno == EFBIG)
        error_limit(&request->error, CODE_TOO_LARGE, path, LIMIT_REQUEST_BYTES);
    else if (errno == ENOMEM)
        error_no_memory(&request->error);
    else
        error_set(&request->error, CODE_BAD_REQUEST, "cannot read %s: %m", path);
    buffer_free(&contents);
}

void cupj_add_option(cupj_request *request, const char *nvrtc_option)
{
    if (accepts(request, __func__, nvrtc_option))
        request_add(request, ITEM_OPTION, "", bytes_of(nvrtc_option));
}

void cupj_add_header(cupj_request *request, const char *name, const char *text)
{
    if (!accepts(request, __func__, name && text))
        return;
    /* The name travels as a JSON key, which cannot be a blob. */
    if (utf8_valid(bytes_of(name)))
        request_add(request, ITEM_HEADER, name, bytes_of(text));
    else
        error_set(&request->error, CODE_BAD_REQUEST, "the header name %s is not UTF-8", name);
}

void cupj_add_name(cupj_request *request, const char *expression)
{
    if (accepts(request, __func__, expression))
        request_add(request, ITEM_NAME, "", bytes_of(expression));
}

void cupj_add_arch(cupj_request *request, const char *arch)
{
    if (!accepts(request, __func__, arch))
        return;
    for (struct bytes one; list_next(&arch, &one);)
        request_add(request, ITEM_ARCH, "", one);
}

static bool check_boolean(const char *name, const char *text, struct error *error)
{
    return boolean_of(text) >= 0 ||
           error_set(error, CODE_BAD_REQUEST, "%s must be true or false, not \"%s\"", name, text);
}

void cupj_set(cupj_request *request, const char *field, const char *value)
{
    if (!accepts(request, __func__, field && value))
        return;
    int index = word_find(field_words, field);
    if (index < 0)
        error_set(&request->error, CODE_BAD_REQUEST, "unknown field \"%s\"", field);
    else if (index < FIELD_VERIFY || check_boolean(field, value, &request->error))
        request_add(request, ITEM_FIELD, field, bytes_of(value));
}

static bool check_jit(const struct jit_option *option, const char *text, struct error *error)
{
    uint64_t number;
    switch (option->type) {
    case JIT_NUMBER:
        return (parse_number(text, &number) && number >= option->least && number <= option->most) ||
               error_set(error, CODE_BAD_REQUEST, "%s must be a number from %u to %u, not \"%s\"",
                         option->name, option->least, option->most, text);
    case JIT_SWITCH:
    case JIT_BOOLEAN:
        return check_boolean(option->name, text, error);
    case JIT_CHOICE:
        if (word_find(jit_cache_modes, text) >= 0)
            return true;
        error_set(error, CODE_BAD_REQUEST, "%s cannot be \"%s\"", option->name, text);
        return error_hint(error, "%s", option->help);
    case JIT_LIST:
        break;
    }
    return true;
}

void cupj_set_jit(cupj_request *request, const char *option, const char *value)
{
    if (!accepts(request, __func__, option && value))
        return;
    int key = jit_find(option);
    if (key < 0) {
        error_set(&request->error, CODE_BAD_REQUEST, "unknown JIT option \"%s\"", option);
        error_hint(&request->error, "`cupj-client build --help` lists them");
    } else if (check_jit(&jit_options[key], value, &request->error)) {
        request_add(request, ITEM_JIT, option, bytes_of(value));
    }
}

const char *cupj_jit_name(size_t index)
{
    return index < JIT_COUNT ? jit_options[index].name : NULL;
}

const char *cupj_jit_help(size_t index)
{
    return index < JIT_COUNT ? jit_options[index].help : NULL;
}

/* Keeps all of `old` up to its number: the option's spelling, and sm_ or compute_, are in the key.
 */
static void add_renumbered(cupj_request *request, const char *old, const char *arch)
{
    struct buffer option = {0};
    buffer_add(&option, old, strcspn(old, "0123456789"));
    struct arch parsed = {0};
    bool known = arch_parse(arch, &parsed);
    struct arch_name name = arch_name(parsed);
    buffer_add_text(&option, known ? strchr(name.text, '_') + 1 : arch); /* NVRTC refuses that */
    request_add(request, ITEM_OPTION, "", buffer_bytes(&option));
    request->items.failed |= option.failed;
    buffer_free(&option);
}

void cupj_retarget(cupj_request *request, const char *arch)
{
    if (!request || !arch || request->items.failed)
        return;
    bool exact = is_true(request_field(request, FIELD_EXACT)), is_value = false;

    struct buffer old = buffer_move(&request->items);
    struct item item;
    for (struct reader items = {buffer_bytes(&old), false}; item_next(&items, &item);) {
        bool follows = false;
        bool is_arch =
            item.tag == ITEM_OPTION && (arch_option_value(item.value.data, &follows) || is_value);
        is_value = follows;
        if (exact && is_arch && !is_value)
            add_renumbered(request, item.value.data, arch);
        else if (exact || !(is_arch || item.tag == ITEM_ARCH))
            request_add(request, item.tag, item.key, item.value);
    }
    buffer_free(&old);
    if (!exact)
        cupj_add_arch(request, arch);
}
