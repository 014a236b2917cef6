#include "client/lib/result.h"

#include <stdlib.h>
#include <string.h>

/* Of every part of a result. The driver reads an image's ELF structures where they lie. */
#define ALIGNMENT _Alignof(max_align_t)

/* Or one of an action's outputs, whose name is that of its JSON. */
struct image {
    const cJSON *json;
    struct bytes data;
    const cJSON **kernels; /* since cJSON indexes an array in linear time */
    size_t kernel_count;
};

/* It and all that it points to, but for the JSON, are one allocation. */
struct cupj_result {
    cupj_status status;
    cJSON *json;
    const char *line;
    struct bytes raw_log, dependencies;
    struct image *images;
    size_t image_count;
    const cJSON **names; /* the lowered names, sorted by their expressions */
    size_t name_count;
};

const char *cupj_status_name(cupj_status status)
{
    static const char *const own[] = {"no_daemon", "no_memory", "cancelled", "load_failed", "miss"};
    size_t index = (size_t)status;
    if (index < CODE_COUNT)
        return code_words[index];
    index -= CUPJ_NO_DAEMON;
    return index < COUNT(own) ? own[index] : "unknown";
}

/* A code that a newer daemon has added is still a failure. */
static enum code failure_code(const cJSON *reply)
{
    int code = word_find(code_words, json_text(json_member(reply, "error"), "code"));
    return code > CODE_OK ? (enum code)code : CODE_UNAVAILABLE;
}

bool reply_error(const cJSON *reply, struct error *error)
{
    const cJSON *cause = json_member(reply, "error");
    if (!cause)
        return error_nonsense(error, "a message that is neither a reply nor an ask");
    error_set(error, failure_code(reply), "%s", json_text(cause, "message"));
    return error_hint(error, "%s", json_text(cause, "hint"));
}

static size_t padded(size_t size)
{
    return (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

static size_t length_of(const cJSON *object, const char *key)
{
    return (size_t)cJSON_GetArraySize(json_member(object, key));
}

/* At least what lay_out() will use. */
static size_t measure(const struct message *reply, struct bytes line)
{
    size_t size = padded(sizeof(cupj_result)) + padded(line.size + 1) + reply->blob_size +
                  3 * ALIGNMENT + padded(length_of(reply->json, "names") * sizeof(cJSON *));
    const cJSON *images = json_member(reply->json, "images"), *image;
    cJSON_ArrayForEach (image, images)
        size += sizeof(struct image) + padded(length_of(image, "kernels") * sizeof(cJSON *)) +
                ALIGNMENT;
    return size + length_of(reply->json, "outputs") * (sizeof(struct image) + ALIGNMENT);
}

static void *carve(char **space, size_t size)
{
    void *part = *space;
    *space += padded(size);
    return part;
}

static struct bytes carve_copy(char **space, struct bytes bytes)
{
    char *copy = carve(space, bytes.size + 1);
    *(char *)mempcpy(copy, bytes.data, bytes.size) = '\0';
    return (struct bytes){copy, bytes.size};
}

/* Leaves `blob` as it is if there is no such member, and fails if there is one that is not raw. */
static bool carve_blob(char **space, const struct message *reply, const cJSON *item,
                       struct bytes *blob)
{
    if (!message_raw_blob(reply, item, blob))
        return !item;
    *blob = carve_copy(space, *blob);
    return true;
}

static int by_key(const void *a, const void *b)
{
    return strcmp((*(const cJSON *const *)a)->string, (*(const cJSON *const *)b)->string);
}

static void sort_names(cupj_result *result, char **space, const cJSON *reply)
{
    const cJSON *names = json_member(reply, "names"), *name;
    result->names = carve(space, length_of(reply, "names") * sizeof(cJSON *));
    cJSON_ArrayForEach (name, names)
        if (name->string)
            result->names[result->name_count++] = name;
    qsort(result->names, result->name_count, sizeof(cJSON *), by_key);
}

static bool lay_out(cupj_result *result, const struct message *reply, struct bytes line)
{
    char *space = (char *)result + padded(sizeof *result);
    *result = (cupj_result){.raw_log = bytes_of("")};
    result->line = carve_copy(&space, line).data;
    sort_names(result, &space, reply->json);
    result->images =
        carve(&space, (length_of(reply->json, "images") + length_of(reply->json, "outputs")) *
                          sizeof(struct image));

    const cJSON *images = json_member(reply->json, "images"), *json;
    cJSON_ArrayForEach (json, images) {
        struct image *image = &result->images[result->image_count++];
        *image = (struct image){.json = json, .data = bytes_of("")};
        image->kernels = carve(&space, length_of(json, "kernels") * sizeof(cJSON *));
        const cJSON *kernels = json_member(json, "kernels"), *kernel;
        cJSON_ArrayForEach (kernel, kernels)
            image->kernels[image->kernel_count++] = kernel;
        if (!carve_blob(&space, reply, json_member(json, "data"), &image->data))
            return false;
    }
    const cJSON *outputs = json_member(reply->json, "outputs");
    cJSON_ArrayForEach (json, outputs) {
        struct image *image = &result->images[result->image_count++];
        *image = (struct image){.json = json};
        if (!json->string || !carve_blob(&space, reply, json, &image->data))
            return false;
    }
    return carve_blob(&space, reply, json_member(reply->json, "raw_log"), &result->raw_log) &&
           carve_blob(&space, reply, json_member(reply->json, "dependencies"),
                      &result->dependencies);
}

static cupj_result *result_new(cupj_status status, struct message *reply, struct bytes line,
                               bool *sound)
{
    cupj_result *result = malloc(measure(reply, line));
    if (!result)
        return NULL;
    *sound = lay_out(result, reply, line);
    result->status = status;
    result->json = reply->json;
    reply->json = NULL;
    return result;
}

cupj_result *result_from_reply(struct message *reply, struct bytes line)
{
    const cJSON *ok = json_member(reply->json, "ok");
    cupj_status status = cJSON_IsTrue(ok) ? CUPJ_OK : (cupj_status)failure_code(reply->json);
    bool sound;
    cupj_result *result = result_new(status, reply, line, &sound);
    if (!result || (sound && cJSON_IsBool(ok)))
        return result;
    cupj_result_free(result);
    return cupj_result_failure(CUPJ_UNAVAILABLE, "the daemon sent a malformed reply");
}

static cupj_result *failure_new(cupj_status status, const char *message, const char *hint)
{
    struct writer writer = {0};
    writer_open(&writer, NULL, '{');
    writer_json(&writer, "id", bytes_of("null"));
    writer_bool(&writer, "ok", false);
    writer_open(&writer, "error", '{');
    writer_text(&writer, "code", cupj_status_name(status));
    writer_text(&writer, "message", message);
    if (hint[0])
        writer_text(&writer, "hint", hint);
    writer_close(&writer, '}');
    struct buffer text = writer_finish(&writer);

    cupj_result *result = NULL;
    struct bytes line = {text.data, text.size - 1};
    struct message reply;
    if (!text.failed && message_parse(&reply, line, &(struct error){0})) {
        result = result_new(status, &reply, line, &(bool){true});
        message_free(&reply);
    }
    buffer_free(&text);
    return result;
}

cupj_result *result_from_error(const struct error *error)
{
    return failure_new((cupj_status)error->code, error->message, error->hint);
}

cupj_result *cupj_result_failure(cupj_status status, const char *message)
{
    return failure_new(status, message ? message : "", "");
}

void cupj_result_free(cupj_result *result)
{
    if (result)
        cJSON_Delete(result->json);
    free(result);
}

const cJSON *result_reply(const cupj_result *result)
{
    return result ? result->json : NULL;
}

cupj_status cupj_result_status(const cupj_result *result)
{
    return result ? result->status : CUPJ_NO_MEMORY;
}

int cupj_result_is_reply(const cupj_result *result)
{
    return cJSON_IsNumber(json_member(result_reply(result), "id"));
}

const char *cupj_result_message(const cupj_result *result)
{
    return result ? json_text(json_member(result->json, "error"), "message") : "out of memory";
}

const char *cupj_result_hint(const cupj_result *result)
{
    return json_text(json_member(result_reply(result), "error"), "hint");
}

const char *cupj_result_log(const cupj_result *result)
{
    return json_text(result_reply(result), "log");
}

const char *cupj_result_cache(const cupj_result *result)
{
    return json_text(result_reply(result), "cache");
}

const char *cupj_result_no_pch(const cupj_result *result)
{
    return json_text(result_reply(result), "no_pch");
}

double cupj_result_wall_ms(const cupj_result *result)
{
    return json_number(result_reply(result), "wall_ms");
}

double cupj_result_cpu_ms(const cupj_result *result)
{
    return json_number(result_reply(result), "cpu_ms");
}

const char *cupj_result_lowered_name(const cupj_result *result, const char *expression)
{
    const cJSON *wanted = &(cJSON){.string = (char *)expression};
    const cJSON *const *found =
        result && expression
            ? bsearch(&wanted, result->names, result->name_count, sizeof(cJSON *), by_key)
            : NULL;
    return found ? cJSON_GetStringValue(*found) : NULL;
}

/* As the public calls give bytes. `size` may be NULL. */
static const char *hand_out(struct bytes bytes, size_t *size)
{
    if (size)
        *size = bytes.size;
    return bytes.data;
}

const char *cupj_result_dependencies(const cupj_result *result, size_t *size)
{
    return hand_out(result ? result->dependencies : (struct bytes){0}, size);
}

const char *cupj_result_json(const cupj_result *result)
{
    return result ? result->line
                  : "{\"id\":null,\"ok\":false,"
                    "\"error\":{\"code\":\"no_memory\",\"message\":\"out of memory\"}}";
}

int cupj_result_nvrtc_status(const cupj_result *result)
{
    const cJSON *status = json_member(result_reply(result), "nvrtc_status");
    return cJSON_IsNumber(status) ? status->valueint : -1;
}

const char *cupj_result_raw_log(const cupj_result *result, size_t *size)
{
    return hand_out(result ? result->raw_log : bytes_of(""), size);
}

static const struct image *image_at(const cupj_result *result, size_t image)
{
    static const struct image none;
    return image < cupj_image_count(result) ? &result->images[image] : &none;
}

const char *result_output_name(const cupj_result *result, size_t image)
{
    const cJSON *json = image_at(result, image)->json;
    return json ? json->string : NULL;
}

const void *cupj_result_output(const cupj_result *result, const char *name, size_t *size)
{
    struct bytes found = {0};
    for (size_t i = 0; name && i < cupj_image_count(result) && !found.data; i++) {
        const char *own = result_output_name(result, i);
        if (strcmp(own ? own : cupj_image_type(result, i), name) == 0)
            found = result->images[i].data;
    }
    const cJSON *empty = json_member(result_reply(result), "empty"), *each;
    cJSON_ArrayForEach (each, empty)
        if (name && cJSON_IsString(each) && strcmp(each->valuestring, name) == 0)
            found = bytes_of("");
    return hand_out(found, size);
}

size_t cupj_image_count(const cupj_result *result)
{
    return result ? result->image_count : 0;
}

const void *cupj_image_data(const cupj_result *result, size_t image)
{
    return image_at(result, image)->data.data;
}

size_t cupj_image_size(const cupj_result *result, size_t image)
{
    return image_at(result, image)->data.size;
}

const char *cupj_image_arch(const cupj_result *result, size_t image)
{
    return json_text(image_at(result, image)->json, "arch");
}

const char *cupj_image_type(const cupj_result *result, size_t image)
{
    return json_text(image_at(result, image)->json, "type");
}

static const cJSON *kernel_at(const cupj_result *result, size_t image, size_t kernel)
{
    const struct image *found = image_at(result, image);
    return kernel < found->kernel_count ? found->kernels[kernel] : NULL;
}

size_t cupj_kernel_count(const cupj_result *result, size_t image)
{
    return image_at(result, image)->kernel_count;
}

const char *cupj_kernel_name(const cupj_result *result, size_t image, size_t kernel)
{
    return json_text(kernel_at(result, image, kernel), "name");
}

long cupj_kernel_figure(const cupj_result *result, size_t image, size_t kernel, const char *figure)
{
    const cJSON *json = kernel_at(result, image, kernel);
    uint64_t value;
    bool known = json_whole(json_member(json_member(json, "driver"), figure), &value) ||
                 json_whole(json_member(json, figure), &value);
    return known ? (long)value : -1;
}
