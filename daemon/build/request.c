#include "daemon/build/request.h"

#include <ctype.h>
#include <string.h>

#include "daemon/base/strings.h"
#include "daemon/image/container.h"
#include "util/text.h"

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

static bool open_input(struct input *input, struct arena *arena, struct container *container,
                       struct error *error)
{
    const struct part *part = &input->part;
    return container_open(part->name, part->type, part->data, arena, container, error) &&
           image_list(container->modules, arena, &input->units, error);
}

static bool refuse_hollow(const char *name, struct error *error)
{
    return error_set(error, CODE_BAD_REQUEST, "%s has no device code", name);
}

bool inputs_list(struct input *input, struct arena *arena, struct error *error)
{
    struct container container;
    if (!open_input(input, arena, &container, error))
        return false;
    for (struct code_unit *unit = input->units; unit; unit = unit->next)
        unit->whole_program |= unit->module->origin == MODULE_REDUNDANT;
    return input->units || refuse_hollow(input->part.name, error);
}

static void drop_redundant_units(struct code_unit **at)
{
    while (*at) {
        if ((*at)->module->origin == MODULE_REDUNDANT)
            *at = (*at)->next;
        else
            at = &(*at)->next;
    }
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
    return options_read(&input->options, false, request->arena, &input->source, error);
}

static bool check_code(struct input *input, const struct request *request,
                       struct container *container, struct error *error)
{
    struct part *part = &input->part;
    if (input->options.count || input->names.count || input->header_count) {
        error_set(error, CODE_BAD_REQUEST,
                  "%s is %s, and options, headers and names are for CUDA source", part->name,
                  input_type_words[part->type]);
        return error_hint(error, "use jit for options that the linker takes");
    }
    if (part->type == INPUT_PTX) {
        ptx_tame_comments((char *)part->data.data, part->data.size);
        ptx_blank_opening_markers((char *)part->data.data, part->data.size);
    }
    if (!open_input(input, request->arena, container, error))
        return false;
    part->needs_unpacking = container->needs_unpacking;
    drop_redundant_units(&input->units);
    /* Only host objects may come without: a build tool passes them along with the others. */
    return input->units || part->type == INPUT_OBJECT || part->type == INPUT_LIBRARY ||
           refuse_hollow(part->name, error);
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
                         part->name, input_type_words[part->type],
                         input_is_bitcode(part->data) ? "LLVM bitcode" : input_type_words[found]);
    return true;
}

static bool check_input(struct request *request, size_t index, struct container *container,
                        struct error *error)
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
    if (!(part->type == INPUT_CUDA ? check_source(input, request, error)
                                   : check_code(input, request, container, error)))
        return false;
    part->digest = digest_of(part->data);
    return true;
}

/* What nvcc -dlink made cannot be linked again, so it is passed over. That loses nothing only if
 * the objects that it was made from are here. The device runtime is added when it is needed. */
static bool check_device_links(const struct request *request, const struct container *containers,
                               struct error *error)
{
    struct string_set present = {0};
    for (size_t i = 0; i < request->input_count; i++)
        for (size_t n = 0; n < containers[i].present.count; n++)
            string_set_add(&present, containers[i].present.items[n]);
    bool whole = true;
    for (size_t i = 0; i < request->input_count && whole; i++) {
        for (size_t n = 0; n < containers[i].linked_from.count && whole; n++) {
            const char *name = containers[i].linked_from.items[n];
            whole = string_set_has(&present, name) || strstr(name, "cuda_device_runtime");
            if (!whole)
                error_set(error, CODE_BAD_REQUEST,
                          "%s has what nvcc -dlink made, which is not relocatable, and no input "
                          "has the module %s that went into it",
                          request->inputs[i].part.name, name);
        }
    }
    string_set_free(&present);
    return whole || error_hint(error, "pass the objects that were built with -rdc=true");
}

static bool drop_host_inputs(struct request *request, struct error *error)
{
    size_t kept = 0;
    for (size_t i = 0; i < request->input_count; i++)
        if (request->inputs[i].part.type == INPUT_CUDA || request->inputs[i].units)
            request->inputs[kept++] = request->inputs[i];
    if (!kept)
        return refuse_hollow(request->inputs->part.name, error);
    request->input_count = kept;
    return true;
}

bool inputs_check(struct request *request, struct error *error)
{
    struct container *containers =
        arena_zeroed(request->arena, request->input_count, sizeof *containers);
    for (size_t i = 0; i < request->input_count; i++)
        if (!check_input(request, i, &containers[i], error))
            return false;
    if (!check_device_links(request, containers, error) || !drop_host_inputs(request, error))
        return false;
    struct input *first = request->inputs;
    if (request->input_count == 1 && first->part.type == INPUT_CUBIN)
        first->kernels = image_kernels(first->part.data, INPUT_CUBIN, request->arena);
    return true;
}
