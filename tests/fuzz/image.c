/* The readers of device code. The input is read as every type, since a request may claim any. */
#include "daemon/image/image.h"
#include "daemon/image/container.h"
#include "tests/fuzz/fuzz.h"

static void check_units(struct bytes data, enum input_type type, struct arena *arena)
{
    for (const struct code_unit *unit = container_units(data, type, arena); unit;
         unit = unit->next) {
        touch(unit->data);
        touch(unit->module->data);
        touch_text(unit->module->name);
        touch(image_decompress(unit, arena));
        touch_text(arch_name(unit->arch).text);
        struct kernels kernels = image_kernels(unit->data, unit->type, arena);
        for (size_t i = 0; i < kernels.count; i++)
            touch_text(kernels.items[i].name);
    }
}

/* Taming changes no ASCII, and no kernel comes or goes. */
static void check_taming(struct bytes text, struct arena *arena)
{
    char *tamed = guarded_copy(arena, text);
    ptx_tame_comments(tamed, text.size);
    for (size_t i = 0; i < text.size; i++)
        REQUIRE(tamed[i] == text.data[i] || ((uint8_t)text.data[i] > 127 && tamed[i] == '?'));
    REQUIRE(image_kernels((struct bytes){tamed, text.size}, INPUT_PTX, arena).count ==
            image_kernels(text, INPUT_PTX, arena).count);
    ptx_blank_opening_markers(tamed, text.size);
    REQUIRE(input_type_of((struct bytes){tamed, text.size}) == INPUT_PTX);
}

/* An architecture's name means that architecture. */
static void check_arch(const char *text)
{
    struct arch arch, again;
    if (arch_parse(text, &arch))
        REQUIRE(arch_parse(arch_name(arch).text, &again) && arch_equal(arch, again));
}

int LLVMFuzzerTestOneInput(const char *data, size_t size)
{
    struct arena *arena = arena_new();
    struct bytes input = {data, size};
    for (enum input_type type = INPUT_PTX; type < INPUT_TYPE_COUNT; type++)
        check_units(input, type, arena);
    if (input_type_of(input) == INPUT_PTX)
        check_taming(input, arena);
    check_arch(arena_text(arena, input));
    arena_release(arena);
    return 0;
}
