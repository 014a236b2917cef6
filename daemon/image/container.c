#include "daemon/image/container.h"

#include <ar.h>
#include <ctype.h>
#include <string.h>

#include "util/elf.h"

#define WRAPPER_SYMBOL "__fatbinwrap_"
#define BSD_LONG_NAME "#1/"

enum {
    DEEPEST_ARCHIVE = 8,
    MOST_PIECES = 65536, /* members and fatbins: each takes memory, however small it is */
    LONGEST_MEMBER_NAME = 255,
    WRAPPER_OF_DEVICE_LINK = 2
};

/* What .nvFatBinSegment has for each fatbin of a host object. */
struct wrapper {
    uint32_t magic, version;
    uint64_t pointers[2];
};

struct walk {
    struct arena *arena;
    struct container container;
    struct module **end;
    unsigned depth; /* of archives */
    size_t pieces;
    struct error *error;
};

static bool add_any(struct walk *walk, const char *name, enum input_type type, struct bytes data);

static bool refuse(struct walk *walk, const char *name, const char *what, const char *hint)
{
    error_set(walk->error, CODE_BAD_REQUEST, "%s %s", name, what);
    return error_hint(walk->error, "%s", hint);
}

static bool refuse_damaged(struct walk *walk, const char *name, enum input_type type)
{
    if (walk->pieces > MOST_PIECES)
        return error_set(walk->error, CODE_TOO_LARGE, "%s has more than %d members and fatbins",
                         name, MOST_PIECES);
    return error_set(walk->error, CODE_BAD_REQUEST,
                     "%s is not a whole %s: it is cut short, or something else", name,
                     input_type_words[type]);
}

static void add_module(struct walk *walk, struct module module)
{
    *walk->end = arena_zeroed(walk->arena, 1, sizeof module);
    **walk->end = module;
    walk->end = &(*walk->end)->next;
    walk->container.needs_unpacking |= module.origin == MODULE_REDUNDANT;
}

/* Adds the fatbins that lie end to end in `data`, and returns their count; 0 if one is damaged. */
static size_t add_fatbins(struct walk *walk, const char *name, struct bytes data,
                          enum module_origin origin)
{
    size_t count = 0;
    do {
        size_t size = image_fatbin_size(data);
        if (!size || ++walk->pieces > MOST_PIECES)
            return 0;
        const char *own = ++count > 1 ? arena_printf(walk->arena, "%s[%zu]", name, count) : name;
        add_module(walk, (struct module){NULL, own, INPUT_FATBIN, {data.data, size}, origin});
        data = bytes_after(data, size);
        while (data.size && data.data[0] == '\0') /* ld aligns each */
            data = bytes_after(data, 1);
    } while (bytes_start_with(data, FATBIN_MAGIC));
    walk->container.needs_unpacking |= count > 1;
    return count;
}

static size_t count_device_links(const struct elf *elf)
{
    size_t count = 0;
    for (struct reader reader = {elf_find(elf, ".nvFatBinSegment"), false};
         reader.left.size >= sizeof(struct wrapper);) {
        struct wrapper wrapper;
        reader_copy(&reader, &wrapper, sizeof wrapper);
        count += wrapper.version == WRAPPER_OF_DEVICE_LINK;
    }
    return count;
}

static void note_wrappers(struct walk *walk, const struct elf *elf)
{
    for (size_t i = 0; i < elf->symbol_count; i++) {
        struct elf_symbol symbol = elf_symbol(elf, i);
        if (text_starts_with(symbol.name, WRAPPER_SYMBOL))
            strings_add(symbol.entry.st_shndx == SHN_UNDEF ? &walk->container.linked_from
                                                           : &walk->container.present,
                        walk->arena, symbol.name + strlen(WRAPPER_SYMBOL));
    }
}

/* These sections may hold device code, in a form that only the host's linker can open. */
static bool check_sections(struct walk *walk, const char *name, const struct elf *elf,
                           bool has_fatbin)
{
    for (size_t i = 0; i < elf->section_count; i++) {
        const char *section = elf_section(elf, i).name;
        if (strcmp(section, ".llvm.offloading") == 0)
            return refuse(walk, name, "has its device code in clang's offloading section",
                          "build it with nvcc -dc, or pass its PTX");
        if (!has_fatbin && text_starts_with(section, ".gnu.lto_.asm"))
            return refuse(walk, name, "was built with gcc's -flto, which hides its device code",
                          "build it without -flto, or add -ffat-lto-objects");
    }
    return true;
}

/* Names with a dot are the assembler's own. */
static bool defines_nothing(struct bytes cubin)
{
    struct elf elf;
    if (!elf_open(&elf, cubin))
        return false;
    for (size_t i = 0; i < elf.symbol_count; i++) {
        struct elf_symbol symbol = elf_symbol(&elf, i);
        if (symbol.entry.st_size && symbol.entry.st_shndx != SHN_UNDEF && !strchr(symbol.name, '.'))
            return false;
    }
    return true;
}

/* Whether its cubins show that it has no kernel, function or variable. */
static bool fatbin_is_empty(struct bytes data, struct arena *arena)
{
    bool seen = false;
    for (const struct code_unit *unit = container_units(data, INPUT_FATBIN, arena); unit;
         unit = unit->next) {
        if (unit->type == INPUT_CUBIN && !defines_nothing(unit->data))
            return false;
        seen |= unit->type == INPUT_CUBIN;
    }
    return seen;
}

/* The fatbins of .nv_fatbin: from nvcc -c, or from nvcc -dlink. */
static bool add_finished(struct walk *walk, const char *name, const struct elf *elf,
                         struct bytes section)
{
    struct module **first = walk->end;
    size_t count = add_fatbins(walk, name, section, MODULE_WHOLE_PROGRAM);
    bool device_links = count == count_device_links(elf);
    for (struct module *module = *first; module; module = module->next) {
        /* nvcc -c gives a .cu file with host code only a fatbin too. */
        if (device_links || (walk->depth && fatbin_is_empty(module->data, walk->arena))) {
            module->origin = MODULE_REDUNDANT;
            walk->container.needs_unpacking = true;
        }
    }
    return count > 0;
}

static bool add_object(struct walk *walk, const char *name, struct bytes data)
{
    struct elf elf;
    if (!elf_open(&elf, data) || elf.header.e_machine == EM_CUDA)
        return refuse_damaged(walk, name, INPUT_OBJECT);
    struct bytes relocatable = elf_find(&elf, "__nv_relfatbin");
    struct bytes finished = elf_find(&elf, ".nv_fatbin");
    if (!check_sections(walk, name, &elf, relocatable.size || finished.size))
        return false;
    if ((relocatable.size && !add_fatbins(walk, name, relocatable, MODULE_RELOCATABLE)) ||
        (finished.size && !add_finished(walk, name, &elf, finished)))
        return refuse_damaged(walk, name, INPUT_OBJECT);
    walk->container.needs_unpacking |= elf.header.e_type != ET_REL;
    note_wrappers(walk, &elf);
    return true;
}

static size_t decimal(struct bytes text)
{
    size_t number = 0;
    for (size_t i = 0; i < text.size && isdigit((unsigned char)text.data[i]); i++)
        number = number * 10 + (size_t)(text.data[i] - '0');
    return number;
}

/* GNU's long names are in a table, at "/offset". BSD's are in front of the member's data. */
static struct bytes member_name(struct bytes field, struct bytes table, struct reader *member)
{
    struct bytes name = field;
    if (bytes_start_with(field, BSD_LONG_NAME))
        name = reader_bytes(member, decimal(bytes_after(field, strlen(BSD_LONG_NAME))));
    else if (field.data[0] == '/')
        name = bytes_after(table, decimal(bytes_after(field, 1)));
    size_t size = 0;
    while (size < name.size && size < LONGEST_MEMBER_NAME && name.data[size] &&
           name.data[size] != '\n')
        size++;
    while (size && (name.data[size - 1] == ' ' || name.data[size - 1] == '/'))
        size--;
    return (struct bytes){name.data, size};
}

static bool add_member(struct walk *walk, const char *archive, struct bytes member,
                       struct bytes data)
{
    enum input_type type = input_type_of(data);
    if (type == INPUT_CUDA) /* an index, or some other file that is not code */
        return true;
    const char *name =
        arena_printf(walk->arena, "%s(%.*s)", archive, (int)member.size, member.data);
    if (type == INPUT_PTX)
        return refuse(walk, name, "is PTX, which is not linked from an archive",
                      "pass it as an input of its own");
    walk->container.needs_unpacking |= type != INPUT_OBJECT;
    return add_any(walk, name, type, data);
}

static bool add_archive(struct walk *walk, const char *name, struct bytes data)
{
    if (bytes_start_with(data, THIN_ARCHIVE_MAGIC))
        return refuse(walk, name, "is a thin archive, which holds only the paths of its members",
                      "pass the members, or make the archive without ar's T");
    if (++walk->depth > DEEPEST_ARCHIVE)
        return refuse(walk, name, "is an archive inside too many others", "pass it on its own");
    struct reader archive = {bytes_after(data, SARMAG), !bytes_start_with(data, ARMAG)};
    struct bytes table = bytes_of("");
    while (archive.left.size && !archive.failed) {
        archive.failed = ++walk->pieces > MOST_PIECES;
        struct ar_hdr header;
        reader_copy(&archive, &header, sizeof header);
        struct bytes field = {header.ar_name, sizeof header.ar_name};
        size_t size = decimal((struct bytes){header.ar_size, sizeof header.ar_size});
        struct reader member = {reader_bytes(&archive, size), false};
        archive.left = bytes_after(archive.left, size % 2);
        walk->container.needs_unpacking |= bytes_start_with(field, BSD_LONG_NAME);
        struct bytes own = member_name(field, table, &member);
        archive.failed |= member.failed;
        if (bytes_start_with(field, "//"))
            table = member.left;
        else if (!archive.failed && !add_member(walk, name, own, member.left))
            return false;
    }
    walk->depth--;
    return !archive.failed || refuse_damaged(walk, name, INPUT_LIBRARY);
}

static bool add_any(struct walk *walk, const char *name, enum input_type type, struct bytes data)
{
    if (input_is_bitcode(data)) {
        error_set(walk->error, CODE_LINK_FAILED, "%s is LLVM bitcode, and not NVIDIA's LTO-IR",
                  name);
        return error_hint(
            walk->error,
            "make PTX of it with llc or libNVVM, and pass that; build host code without -flto");
    }
    if (type == INPUT_LIBRARY)
        return add_archive(walk, name, data);
    if (type == INPUT_OBJECT)
        return add_object(walk, name, data);
    if (type == INPUT_FATBIN)
        return add_fatbins(walk, name, data, MODULE_BARE) || refuse_damaged(walk, name, type);
    add_module(walk, (struct module){NULL, name, type, data, MODULE_BARE});
    return true;
}

bool container_open(const char *name, enum input_type type, struct bytes data, struct arena *arena,
                    struct container *container, struct error *error)
{
    struct walk walk = {.arena = arena, .error = error};
    walk.end = &walk.container.modules;
    if (!add_any(&walk, name, type, data))
        return false;
    *container = walk.container;
    return true;
}

const struct code_unit *container_units(struct bytes data, enum input_type type,
                                        struct arena *arena)
{
    struct container container;
    struct code_unit *units = NULL;
    struct error ignored;
    if (container_open("", type, data, arena, &container, &ignored))
        image_list(container.modules, arena, &units, &ignored);
    return units;
}
