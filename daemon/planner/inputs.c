#include "daemon/planner/inputs.h"

#include <ctype.h>
#include <string.h>

#include "daemon/image/ptx.h"
#include "daemon/nvrtc/options.h"
#include "proto/text.h"

/* The vendor's libraries would stop at a NUL, and report success. Final ones are C's, and go. */
static bool tidy_text(struct part *part, struct error *error)
{
    struct bytes text = part->data;
    while (text.size && text.data[text.size - 1] == '\0')
        text.size--;
    const char *nul = memchr(text.data, '\0', text.size);
    if (nul) {
        bool utf16 = nul - text.data <= 3 && (text.size < 6 || nul[2] == '\0');
        error_set(error, CODE_BAD_REQUEST, "%s has a NUL byte at offset %td%s", part->name,
                  nul - text.data, utf16 ? ": it looks like UTF-16" : "");
        return error_hint(error, "if it is text, save as UTF-8");
    }
    text_mend_line_ends((char *)text.data, text.size);
    part->data = text_without_bom(text);
    return true;
}

static bool is_blank(struct bytes text)
{
    while (text.size && isspace((unsigned char)text.data[text.size - 1]))
        text.size--;
    return text.size == 0;
}

bool inputs_list(struct input *input, struct arena *arena, struct error *error)
{
    const struct part *part = &input->part;
    if (!image_units(part->data, part->type, arena, &input->units))
        return error_set(error, CODE_BAD_REQUEST, "%s is not a whole %s%s", part->name,
                         input_type_words[part->type],
                         part->type == INPUT_PTX ? " module: it does not start with .version"
                                                 : ": it is cut short, or something else");
    return input->units || error_set(error, CODE_BAD_REQUEST, "%s has no device code", part->name);
}

static bool check_source(struct input *input, const struct request *request, struct error *error)
{
    for (size_t i = 0; i < input->header_count; i++) {
        struct part *header = &input->headers[i];
        if (!tidy_text(header, error))
            return false;
        header->digest = digest_of(header->data);
    }
    for (size_t i = 0; i < input->names.count; i++)
        if (is_blank(bytes_of(input->names.items[i])) || strpbrk(input->names.items[i], "\r\n"))
            return error_set(error, CODE_BAD_REQUEST,
                             "the name expression '%s' is empty or has a line break",
                             input->names.items[i]);
    return options_read(&input->options, request->arena, &input->source, error);
}

static bool check_code(struct input *input, const struct request *request, struct error *error)
{
    struct part *part = &input->part;
    if (input->options.count || input->names.count || input->header_count) {
        error_set(error, CODE_BAD_REQUEST,
                  "%s is %s, and options, headers and names are for CUDA source", part->name,
                  input_type_words[part->type]);
        return error_hint(error, "use jit for options that the linker takes");
    }
    if (part->type == INPUT_PTX)
        ptx_tame_comments((char *)part->data.data, part->data.size);
    if (part->type == INPUT_CUBIN && request->input_count == 1)
        input->kernels = image_kernels(part->data, part->type, request->arena);
    return inputs_list(input, request->arena, error);
}

static bool settle_type(struct input *input, size_t index, const struct request *request,
                        struct error *error)
{
    struct part *part = &input->part;
    enum input_type found = input_type_of(part->data);
    if (!input->typed)
        part->type = found;
    /* The default is NVRTC's own. Names of a link's inputs must differ for its messages to help. */
    if (!part->name && request->input_count == 1 && part->type == INPUT_CUDA)
        part->name = "default_program";
    else if (!part->name)
        part->name = arena_printf(request->arena, "input_%zu", index + 1);
    if (found != part->type && found != INPUT_CUDA)
        return error_set(error, CODE_BAD_REQUEST, "%s is given as %s, but its content is %s",
                         part->name, input_type_words[part->type], input_type_words[found]);
    return true;
}

static bool check_input(struct request *request, size_t index, struct error *error)
{
    struct input *input = &request->inputs[index];
    struct part *part = &input->part;
    if (!settle_type(input, index, request, error))
        return false;
    bool text = part->type == INPUT_CUDA || part->type == INPUT_PTX;
    if (text && !tidy_text(part, error))
        return false;
    if (is_blank(part->data))
        return error_set(error, CODE_BAD_REQUEST, "%s is empty", part->name);
    if (!(part->type == INPUT_CUDA ? check_source : check_code)(input, request, error))
        return false;
    part->digest = digest_of(part->data);
    return true;
}

bool inputs_check(struct request *request, struct error *error)
{
    for (size_t i = 0; i < request->input_count; i++)
        if (!check_input(request, i, error))
            return false;
    return true;
}
