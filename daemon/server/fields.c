#include "daemon/server/fields.h"

#include <openssl/evp.h>
#include <string.h>

#include "daemon/server/json_check.h"

bool field_refuse(struct decoder *decoder, const struct field *field, const char *expected)
{
    return error_set(decoder->error, CODE_BAD_REQUEST, "%s must be %s", field->name, expected);
}

static bool refuse_unknown(struct decoder *decoder, const struct field *fields, const char *name,
                           const char *what)
{
    struct buffer known = {0};
    for (const struct field *field = fields; field->name; field++)
        buffer_printf(&known, "%s%s", known.size ? ", " : "", field->name);
    error_set(decoder->error, CODE_BAD_REQUEST, "%s has an unknown field '%s'", what, name);
    error_hint(decoder->error, "it takes %s", buffer_text(&known));
    buffer_free(&known);
    return false;
}

bool fields_decode(struct decoder *decoder, const struct field *fields, cJSON *object,
                   const char *what, void *out)
{
    if (!cJSON_IsObject(object))
        return error_set(decoder->error, CODE_BAD_REQUEST, "%s must be an object", what);
    uint64_t seen = 0;
    for (cJSON *item = object->child; item; item = item->next) {
        const struct field *field = fields;
        while (field->name &&
               (field->name[0] != item->string[0] || strcmp(field->name, item->string) != 0))
            field++;
        if (!field->name)
            return refuse_unknown(decoder, fields, item->string, what);
        uint64_t bit = (uint64_t)1 << (field - fields);
        if (seen & bit)
            return error_set(decoder->error, CODE_BAD_REQUEST, "%s has the field '%s' twice", what,
                             field->name);
        seen |= bit;
        if (field->type && !cJSON_IsNull(item) &&
            !field->type(decoder, field, item, (char *)out + field->offset))
            return false;
    }
    return true;
}

bool field_bool(struct decoder *decoder, const struct field *field, cJSON *item, void *out)
{
    *(bool *)out = cJSON_IsTrue(item);
    return cJSON_IsBool(item) || field_refuse(decoder, field, "true or false");
}

bool field_whole(struct decoder *decoder, const struct field *field, cJSON *item, void *out)
{
    return json_whole(item, out) || field_refuse(decoder, field, "a whole number");
}

bool field_word(struct decoder *decoder, const struct field *field, cJSON *item, void *out)
{
    int index = cJSON_IsString(item) ? word_find(field->words, item->valuestring) : -1;
    if (index >= 0) {
        *(unsigned *)out = (unsigned)index;
        return true;
    }
    struct buffer expected = {0};
    for (const char *const *word = field->words; *word; word++)
        buffer_printf(&expected, "%s%s", !expected.size ? "" : word[1] ? ", " : " or ", *word);
    if (cJSON_IsString(item))
        buffer_printf(&expected, ", not '%.200s'", item->valuestring);
    field_refuse(decoder, field, buffer_text(&expected));
    buffer_free(&expected);
    return false;
}

/* In place. Line breaks may stand anywhere, as base64(1) writes them. */
static bool decode_base64(char *text, struct bytes *blob)
{
    size_t size = 0;
    for (const char *in = text; *in; in++)
        if (*in != '\n' && *in != '\r')
            text[size++] = *in;
    text[size] = '\0';
    size_t digits =
        strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/");
    size_t padding = strspn(text + digits, "=");
    if (digits + padding != size || padding > 2 ||
        EVP_DecodeBlock((uint8_t *)text, (uint8_t *)text, (int)size) < 0)
        return false;
    *blob = (struct bytes){text, digits * 3 / 4};
    return true;
}

bool field_blob(struct decoder *decoder, const struct field *field, cJSON *item, void *out)
{
    cJSON *base64 = cJSON_IsObject(item) && item->child && !item->child->next
                        ? json_member(item, "base64")
                        : NULL;
    if (cJSON_IsString(item))
        *(struct bytes *)out = json_restore_nuls(item->valuestring);
    else if (base64 && cJSON_IsString(base64))
        return decode_base64(base64->valuestring, out) ||
               field_refuse(decoder, field, "valid base64, with its padding");
    else if (!message_raw_blob(decoder->message, item, out))
        return field_refuse(decoder, field, "a string, {\"base64\":\"...\"} or {\"bytes\":N}");
    return true;
}

bool field_text(struct decoder *decoder, const struct field *field, cJSON *item, void *out)
{
    struct bytes text = bytes_of("");
    if (!field_blob(decoder, field, item, &text))
        return false;
    if (memchr(text.data, '\0', text.size))
        return field_refuse(decoder, field, "text with no NUL in it");
    *(const char **)out = cJSON_IsString(item) ? text.data : arena_text(decoder->arena, text);
    return true;
}

bool field_strings(struct decoder *decoder, const struct field *field, cJSON *item, void *out)
{
    if (!cJSON_IsArray(item))
        return field_refuse(decoder, field, "a list of strings");
    for (cJSON *element = item->child; element; element = element->next) {
        const char *text = NULL;
        if (!field_text(decoder, field, element, &text))
            return false;
        strings_add(out, decoder->arena, text);
    }
    return true;
}
