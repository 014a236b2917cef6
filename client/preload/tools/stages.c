#include "client/preload/tools/stages.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "util/elf.h"

#define KIND "nvcc-stages"

/* An output is named by what follows the stem, such as "-6_k.ptx". */
static bool is_named(const char *name, const char *extensions)
{
    char pattern[64];
    snprintf(pattern, sizeof pattern, "-*.@(%s)", extensions);
    return fnmatch(pattern, name, FNM_EXTMATCH) == 0;
}

struct stem {
    char path[PATH_MAX + STEM_SIZE + 1];
    struct places places; /* the command's, and these two */
};

static void stem_set(struct stem *stem, const struct command *command, const char *name)
{
    snprintf(stem->path, sizeof stem->path, "%.*s/%.*s", PATH_MAX - 1, probe_temporary_folder(),
             (int)STEM_SIZE, name);
    stem->places = command->places;
    stem->places.items[PLACE_TEMPORARY_PATH] = bytes_of(stem->path);
    stem->places.items[PLACE_TEMPORARY_NAME] = bytes_of(basename(stem->path));
}

cupj_action *stages_new(cupj_client *client, const struct command *command)
{
    if (!command_has_plain_places(command))
        return NULL;
    cupj_action *stages = cupj_action_new(client, KIND, command->source);
    if (stages) {
        buffer_add_bytes(&stages->key, buffer_bytes(&command->key));
        buffer_add_bytes(&stages->key, command->places.items[PLACE_NAME]);
        stages->source = buffer_bytes(&command->text);
        stages->is_untallied = true;
        cupj_action_set_lease(stages, 0);
    }
    return stages;
}

/* A cubin needs them only for a path of another length in its line table. */
static bool would_help(const struct result *result)
{
    struct elf elf;
    place_set needs = elf_open(&elf, buffer_bytes(&result->outputs[TOOL_CODE])) &&
                              !result->fields.command->packs_code && result->fields.files.size
                          ? result->fields.shown
                          : result->loose_ties;
    return needs && !(result->ties & AT(PLACE_REAL_SOURCE));
}

/* cudafe++ cuts a long string into pieces, as in "/a/lo" "ng/k.cu". This joins those of a string
 * that starts with a place, which only a check's __FILE__ does. */
static void join_paths(const struct places *places, struct bytes text, struct buffer *out)
{
    static const char seam[] = "\" \"";
    struct buffer string = {0};
    const char *done = text.data, *end = text.data + text.size;
    for (const char *at = done; (at = memchr(at, '"', (size_t)(end - at)));) {
        const char *start = ++at;
        for (string.size = 0;; at += strlen(seam)) {
            size_t size = strcspn(at, "\"\\\n");
            buffer_add(&string, at, size);
            if (!text_starts_with(at += size, seam))
                break;
        }
        if (places_find(places, buffer_text(&string)) >= 0) {
            buffer_add(out, done, (size_t)(start - done));
            buffer_add_bytes(out, buffer_bytes(&string));
            done = at;
        }
    }
    buffer_add(out, done, (size_t)(end - done));
    out->failed |= string.failed;
    buffer_free(&string);
}

/* Of the preprocessed source, only nvcc reads anything: the lines that open a file, from which it
 * writes the dependency file. That must be true even if the run is cut short. */
static void keep_openings(struct bytes text, struct buffer *out)
{
    while (text.size) {
        struct bytes line = bytes_take_line(&text);
        if (bytes_start_with(line, "# 0 \"") || bytes_start_with(line, "# 1 \""))
            buffer_printf(out, "%.*s\n", (int)line.size, line.data);
    }
}

static bool add_file(cupj_action *stages, const struct result *result, const char *name,
                     struct buffer *content)
{
    struct stem stem;
    struct buffer text = {0}, masked = {0};
    const char *rest = name + STEM_SIZE;
    bool is_known = true;
    stem_set(&stem, result->fields.command, name);
    if (is_named(rest, "ptx|cubin")) {
        buffer_add_bytes(&masked, buffer_bytes(content));
    } else {
        if (is_named(rest, "ii"))
            keep_openings(buffer_bytes(content), &text);
        else
            join_paths(&stem.places, (struct bytes){buffer_text(content), content->size}, &text);
        is_known = !places_mask_text(&stem.places, buffer_bytes(&text), &masked);
    }
    cupj_action_add_output(stages, rest, masked.data, masked.size);
    is_known &= !content->failed && !text.failed && !masked.failed;
    buffer_free(&text);
    buffer_free(&masked);
    return is_known;
}

void stages_store(cupj_action *stages, const struct result *result, struct findings *findings,
                  const struct run *run)
{
    if (!stages || !would_help(result))
        return;
    bool is_known = true;
    struct buffer copy = {0};
    for (size_t i = 0; i < run->notes->count && is_known; i++) {
        const struct note *note = notes_at(run->notes, i);
        copy.size = 0;
        if (note && strlen(note->name) > STEM_SIZE &&
            is_named(note->name + STEM_SIZE, "ii|ptx|cubin|module_id|cudafe1.*") &&
            temporary_copy(note, run->notes_fd, &copy))
            is_known = add_file(stages, result, note->name, &copy);
    }
    buffer_free(&copy);
    struct error error = {0};
    if (is_known && result_add(result, findings, false, stages, &error))
        cupj_action_store(stages);
}

static bool write_new(const char *path, struct bytes content, struct notes *notes)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0)
        return false;
    temporary_note_made(notes, path);
    bool written = bytes_write(fd, content);
    return close(fd) == 0 && written;
}

/* Takes the stem that nvcc would take in this process. Another container may have the same $TMPDIR
 * and the same pid, so the claim stands until nvcc asks. */
static bool claim_stem(struct stem *stem, const struct command *command, struct notes *notes)
{
    for (unsigned counter = 0;; counter++) {
        snprintf(notes->claim, sizeof notes->claim, STEM_FORMAT, (unsigned)getpid(), counter);
        stem_set(stem, command, notes->claim);
        if (write_new(stem->path, bytes_of(""), notes))
            return true;
        if (errno != EEXIST)
            return false;
    }
}

bool stages_restore(const cupj_action *stages, const struct command *command, struct notes *notes)
{
    struct stem stem;
    char path[sizeof stem.path + NAME_MAX];
    bool done = claim_stem(&stem, command, notes), has_cubin = false, lacks_cubin = false;
    struct buffer content = {0};
    const char *name;
    for (size_t i = 0; done && (name = cupj_action_output_name(stages, i)); i++) {
        if (name[0] != '-' || strchr(name, '/'))
            continue;
        bool is_cubin = is_named(name, "cubin"), is_code = is_named(name, "ptx|cubin");
        content.size = 0;
        snprintf(path, sizeof path, "%s%s", stem.path, name);
        unlink(path); /* a killed run's, which nvcc would overwrite */
        has_cubin |= is_cubin;
        if (result_take_output(stages, name, command, is_code ? NULL : &stem.places, notes,
                               &content))
            done = write_new(path, buffer_bytes(&content), notes);
        else
            done = lacks_cubin = is_cubin;
    }
    buffer_free(&content);
    notes->skips_front_ends = true;
    notes->skips_assembler = has_cubin && !lacks_cubin;
    return done;
}
