#include "client/preload/tools/fields.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "util/elf.h"
#include "util/random_name.h"

/* The id follows one of these in an internal name. */
static word_list internal_marks = {"_INTERNAL", "_GLOBAL__N_", NULL};
static word_list line_sections = {".debug_line", ".nv.merc.debug_line", NULL};

static bool is_cubin(struct bytes code, struct elf *elf)
{
    return elf_open(elf, code) && elf->header.e_machine == EM_CUDA;
}

bool code_is_open(struct bytes code)
{
    struct elf elf;
    return is_cubin(code, &elf) || code_is_ptx(code);
}

static const char *find_text(struct bytes text, const char *from, const char *word)
{
    return text.size ? memmem(from, (size_t)(text.data + text.size - from), word, strlen(word))
                     : NULL;
}

/* `field` lies in a buffer of the caller's. False if the sizes differ. */
static bool put(struct bytes field, const void *data, size_t size)
{
    if (size == field.size && size)
        memcpy((void *)(uintptr_t)field.data, data, size);
    return size == field.size;
}

/* Zeros if the file is absent, as ptxas gives them. */
static struct stat status_of(const char *path, struct notes *notes)
{
    struct stat status;
    if (notes)
        notes_add(notes, PROBE_TIMES, path);
    return stat(path, &status) == 0 ? status : (struct stat){0};
}

/* The module's id. */

static void spell_time(const struct command *command, char *out)
{
    module_spell_time(status_of(command->source, NULL).st_mtime, command->real_cwd, out);
}

place_set fields_learn_module(struct fields *fields, struct bytes text)
{
    char module[MODULE_SIZE];
    size_t size = module_spell(fields->command->real_source, module);
    const char *at = find_text(text, text.data, module);
    if (!at)
        return 0;
    if (module_is_timed(bytes_after(text, (size_t)(at - text.data) + size))) {
        spell_time(fields->command, module + size);
        if (memcmp(at, module, size + MODULE_CRC_DIGITS) != 0)
            return AT_ALL;
        fields->shown |= AT(PLACE_REAL_CWD) | AT(PLACE_OUTPUT_NAME);
    }
    if (strlen(module) > strlen(fields->module))
        memcpy(fields->module, module, sizeof module);
    fields->shown |= AT(PLACE_REAL_SOURCE) | AT(PLACE_NAME);
    return 0;
}

static bool has_other_module(const struct fields *fields, struct bytes code)
{
    for (const char *const *mark = internal_marks; *mark; mark++) {
        for (const char *at = code.data; (at = find_text(code, at, *mark));) {
            struct bytes rest = bytes_after(code, (size_t)((at += strlen(*mark)) - code.data));
            if (bytes_start_with(rest, "_") &&
                !(*fields->module && bytes_start_with(rest, fields->module)))
                return true;
        }
    }
    return false;
}

/* A result that shows the id is tied to the source's name, so the id keeps its length. */
static bool rewrite_module(const char *old, const struct command *command, struct buffer *output)
{
    char module[MODULE_SIZE];
    size_t untimed = module_spell(command->real_source, module);
    if (strlen(old) > untimed)
        spell_time(command, module + untimed);
    if (strlen(module) != strlen(old))
        return !bytes_contain(buffer_bytes(output), old);
    module_replace(output, old, module);
    return true;
}

/* False if the code has another id, or has this one as data. Blanks it. */
static bool learn_names(struct fields *fields, struct buffer *code)
{
    code_add_listed(code);
    if (code->failed || fields_learn_module(fields, buffer_bytes(code)) ||
        has_other_module(fields, buffer_bytes(code)))
        return false;
    char module[MODULE_SIZE], blanks[MODULE_SIZE];
    module_spell(fields->command->real_source, module);
    memset(blanks, '?', sizeof blanks);
    module_replace(code, module, blanks);
    return !code_shows(buffer_bytes(code), bytes_of(module));
}

/* Line information. */

struct line_file {
    char path[2 * PATH_MAX];
    bool may_have_time;
    uint64_t time, size;
};

/* It may change the file. False ends the walk. */
typedef bool file_visitor(void *context, struct line_file *file);

/* As in `.file 1 "/tmp/k.cu"`. */
static bool walk_ptx(struct buffer *code, file_visitor *visit, void *context)
{
    struct buffer out = {0};
    struct bytes text = buffer_bytes(code);
    const char *done = text.data;
    bool is_known = true;
    for (const char *at; is_known && (at = find_text(text, done, "\n\t.file\t"));) {
        struct bytes rest = bytes_after(text, (size_t)(at - text.data) + 1);
        struct bytes line = bytes_take_line(&rest);
        const char *quote = memchr(line.data, '"', line.size), *last = line.data + line.size - 1;
        is_known = quote && quote < last && *last == '"' && line.size < PATH_MAX;
        if (!is_known)
            break;
        struct line_file file = {0};
        memcpy(file.path, quote + 1, (size_t)(last - quote) - 1);
        is_known = visit(context, &file);
        buffer_add(&out, done, (size_t)(quote - done) + 1);
        buffer_add_text(&out, file.path);
        done = last;
    }
    buffer_add_bytes(&out, bytes_after(text, (size_t)(done - text.data)));
    buffer_free(code);
    *code = out;
    return is_known && !out.failed;
}

static struct bytes take_string(struct reader *reader)
{
    struct bytes text = reader_bytes(reader, strnlen(reader->left.data, reader->left.size));
    reader_bytes(reader, 1);
    return text;
}

static struct bytes take_number(struct reader *reader, uint64_t *number)
{
    struct bytes field = {reader->left.data, 0};
    *number = 0;
    for (uint8_t byte = 0x80; byte & 0x80 && field.size < sizeof *number; field.size++) {
        reader_copy(reader, &byte, 1);
        *number |= (uint64_t)(byte & 0x7f) << 7 * field.size;
    }
    return field;
}

static bool put_number(struct bytes field, uint64_t number)
{
    uint8_t digits[10];
    size_t size = 0;
    for (; number > 0x7f; number >>= 7)
        digits[size++] = (uint8_t)number | 0x80;
    digits[size++] = (uint8_t)number;
    return put(field, digits, size);
}

/* Files share their folders, so those are read from `old_folders`, which does not change. */
static bool walk_file(struct reader *reader, struct reader folders, const char *old_folders,
                      file_visitor *visit, void *context)
{
    struct line_file file = {.may_have_time = true};
    const char *first_folder = folders.left.data;
    uint64_t index;
    struct bytes name = take_string(reader), folder = {first_folder, 0};
    take_number(reader, &index);
    struct bytes time = take_number(reader, &file.time), size = take_number(reader, &file.size);
    for (uint64_t i = 0; i < index && !folders.failed; i++)
        folder = take_string(&folders);
    if (reader->failed || folders.failed || folder.size + name.size >= PATH_MAX)
        return false;
    size_t start = folder.size + (index > 0), length = start + name.size;
    snprintf(file.path, sizeof file.path, "%.*s%s%.*s", (int)folder.size,
             old_folders + (folder.data - first_folder), index ? "/" : "", (int)name.size,
             name.data);
    return visit(context, &file) && strlen(file.path) == length &&
           (!index || strrchr(file.path, '/') == file.path + folder.size) &&
           put(folder, file.path, folder.size) && put(name, file.path + start, name.size) &&
           put_number(time, file.time) && put_number(size, file.size);
}

/* The header of a line table of DWARF 2 or 3. */
static bool walk_table(struct reader table, file_visitor *visit, void *context)
{
    uint16_t version;
    uint8_t settings[5]; /* the last is one more than the number of opcodes, whose sizes follow */
    reader_copy(&table, &version, sizeof version);
    struct reader header = {reader_bytes(&table, reader_u32(&table)), false};
    reader_copy(&header, settings, sizeof settings);
    reader_bytes(&header, settings[4] - (size_t)1);
    struct reader folders = header;
    while (take_string(&header).size)
        ;
    struct buffer old_folders = {0};
    folders.left.size -= header.failed ? folders.left.size : header.left.size;
    buffer_add_bytes(&old_folders, folders.left);
    bool is_known =
        (version == 2 || version == 3) && !table.failed && !header.failed && !old_folders.failed;
    while (is_known && header.left.size && header.left.data[0])
        is_known = walk_file(&header, folders, old_folders.data, visit, context);
    buffer_free(&old_folders);
    /* After the list's end, inlined code adds an offset into .debug_str. */
    return is_known && (header.left.size == 1 || header.left.size == 1 + sizeof(uint32_t));
}

static bool walk(struct buffer *code, file_visitor *visit, void *context)
{
    struct elf elf;
    if (!is_cubin(buffer_bytes(code), &elf))
        return !code_is_ptx(buffer_bytes(code)) || walk_ptx(code, visit, context);
    for (const char *const *name = line_sections; *name; name++) {
        for (struct reader tables = {elf_find(&elf, *name), false}; tables.left.size;) {
            struct reader table = {reader_bytes(&tables, reader_u32(&tables)), false};
            if (tables.failed || !walk_table(table, visit, context))
                return false;
        }
    }
    return true;
}

static const char *masked_path_of(struct bytes files, const char *path)
{
    for (const char *old; (old = bytes_take_string(&files));) {
        const char *masked = bytes_take_string(&files);
        if (strcmp(old, path) == 0)
            return masked;
    }
    return NULL;
}

/* cicc puts the current folder before a relative path. */
static bool add_file(struct fields *fields, const char *path)
{
    const struct command *command = fields->command;
    const char *relative = command_may_include(command) ? command_below_cwd(command, path) : NULL;
    bool is_relative = relative && notes_has_included(fields->notes, relative);
    if (command_may_include(command) && is_relative == notes_has_included(fields->notes, path))
        return false;
    buffer_add_string(&fields->files, path);
    if (is_relative) {
        places_add_placeholder(PLACE_CWD, &fields->files);
        fields->shown |= AT(PLACE_CWD);
        path = relative;
    }
    int place = places_find(&command->places, path);
    fields->shown |= place >= 0 ? AT(place) : 0;
    place_set left = places_mask_path(&command->places, path, &fields->files);
    buffer_add_char(&fields->files, '\0');
    /* Without includes, the paths are those of the source's text. */
    return !left && !fields->files.failed && (place < 0 || command_may_include(command));
}

/* Blanks the path, so that a search finds only what is left. */
static bool learn_file(void *context, struct line_file *file)
{
    struct fields *fields = context;
    if (strchr(file->path, '\\') || (!masked_path_of(buffer_bytes(&fields->files), file->path) &&
                                     !add_file(fields, file->path)))
        return false;
    struct stat status = file->may_have_time ? status_of(file->path, NULL) : (struct stat){0};
    if (file->time || file->size) {
        fields->shown |= AT(PLACE_TIMES);
        if (file->time != (uint64_t)status.st_mtime || file->size != (uint64_t)status.st_size)
            return false;
    } else if (status.st_mode && !status.st_mtime && !status.st_size) {
        return false; /* it cannot be told whether this ptxas records them */
    }
    for (char *at = file->path; *at; at++)
        *at = *at == '/' ? '/' : '?';
    return true;
}

/* As in `.file 1 "k.py", 1700000000, 512`. ptxas then records those, whatever the file's are. */
static bool states_times(struct bytes ptx)
{
    const char *end = ptx.data + ptx.size;
    for (const char *at = ptx.data; at && (at = find_text(ptx, at, ".file"));) {
        for (int quotes = 0; quotes < 2 && at; quotes++)
            at = memchr(at + 1, '"', (size_t)(end - at) - 1);
        const char *after = at ? at + 1 : end;
        while (after < end && isspace((uint8_t)*after))
            after++;
        if (after < end && *after == ',')
            return true;
    }
    return false;
}

place_set fields_learn(struct fields *fields, struct bytes code)
{
    struct buffer rest = {0};
    buffer_add_bytes(&rest, code);
    bool is_known = !rest.failed && walk(&rest, learn_file, fields);
    if (command_may_include(fields->command))
        is_known = is_known && learn_names(fields, &rest) && !bytes_contain(code, ".debug_info");
    else if (fields->shown & AT(PLACE_TIMES))
        is_known &= !states_times(buffer_bytes(&fields->command->text));
    place_set ties = places_in_code(&fields->command->places, buffer_bytes(&rest));
    buffer_free(&rest);
    return is_known ? ties : AT_ALL;
}

void fields_save(const struct fields *fields, struct buffer *out)
{
    buffer_add_string(out, fields->module);
    buffer_add_bytes(out, buffer_bytes(&fields->files));
}

void fields_free(struct fields *fields)
{
    buffer_free(&fields->files);
}

struct moves {
    struct buffer paths; /* as a struct fields has them, but unmasked */
    struct notes *notes;
};

static bool move_file(void *context, struct line_file *file)
{
    const struct moves *moves = context;
    const char *path = masked_path_of(buffer_bytes(&moves->paths), file->path);
    if (!path ||
        (strcmp(path, file->path) != 0 && !path_is_spelled_alike(bytes_of(path), true, false)))
        return false;
    snprintf(file->path, sizeof file->path, "%s", path);
    if (!file->time && !file->size)
        return true;
    struct stat status = status_of(path, moves->notes);
    file->time = (uint64_t)status.st_mtime;
    file->size = (uint64_t)status.st_size;
    return true;
}

static bool share_folder(const char *a, const char *b)
{
    size_t size = (size_t)(basename(a) - a);
    return size == (size_t)(basename(b) - b) && memcmp(a, b, size) == 0;
}

/* A table lists each file and each folder once. */
static bool keeps_shape(struct bytes paths)
{
    for (const char *old; (old = bytes_take_string(&paths));) {
        const char *new = bytes_take_string(&paths);
        struct bytes others = paths;
        for (const char *other_old; (other_old = bytes_take_string(&others));) {
            const char *other_new = bytes_take_string(&others);
            if (strcmp(new, other_new) == 0 ||
                share_folder(old, other_old) != share_folder(new, other_new))
                return false;
        }
    }
    return true;
}

bool fields_rewrite(struct bytes saved, const struct command *command, struct notes *notes,
                    struct buffer *output)
{
    const char *module = bytes_take_string(&saved);
    if (module && *module && !rewrite_module(module, command, output))
        return false;
    /* The placeholder of the current folder stands for its slash too. */
    struct places places = command->places;
    places.items[PLACE_CWD] = bytes_of(command->cwd_prefix);
    struct moves moves = {.notes = notes};
    for (const char *old, *masked;
         (old = bytes_take_string(&saved)) && (masked = bytes_take_string(&saved));) {
        buffer_add_string(&moves.paths, old);
        places_unmask(&places, bytes_of(masked), &moves.paths);
        buffer_add_char(&moves.paths, '\0');
    }
    bool done = !moves.paths.failed && !output->failed &&
                (!moves.paths.size ||
                 (keeps_shape(buffer_bytes(&moves.paths)) && walk(output, move_file, &moves)));
    buffer_free(&moves.paths);
    return done;
}
