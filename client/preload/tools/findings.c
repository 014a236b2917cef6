#include "client/preload/tools/findings.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/preload/tools/notes.h"

/* This and a name_set in hex is one more probe, which finds those names. */
#define NAMES_PREFIX "names:"

/* The files come first. */
enum {
    TOOL_STDOUT = TOOL_FILE_COUNT,
    TOOL_STDERR,
    TOOL_OUTPUT_COUNT
};
static word_list output_names = {"code", "dependencies", "stdout", "stderr", NULL};

static int probe_of(const char *path)
{
    for (int probe = 0; probe < PROBE_COUNT; probe++)
        if (text_starts_with(path, probe_prefixes[probe]))
            return probe;
    return -1;
}

static void repeat_probe(struct findings *findings, struct stamper *stamper, enum probe probe,
                         const char *masked_name)
{
    const struct names *names = &findings->command->names;
    struct observation *observation = &findings->observation;
    findings->name.size = 0;
    names_unmask(names, bytes_of(masked_name), &findings->name);
    const char *name = buffer_text(&findings->name);
    const struct note *note = findings->notes ? notes_find(findings->notes, probe, name) : NULL;
    probe_look(stamper, probe, name, stamper->contents || (note && note_needs_content(note)),
               observation);
    if (findings->notes && !(note && note_agrees(note, observation)))
        error_set(stamper->error, CODE_UNAVAILABLE,
                  probe == PROBE_WRITTEN ? "it writes %s" : "%s changed during the compile", name);
    if (probe == PROBE_LINK || probe == PROBE_REAL) {
        findings->masked.size = 0;
        names_mask(names, buffer_bytes(&observation->content), &findings->masked);
        struct buffer plain = observation->content;
        observation->content = findings->masked;
        findings->masked = plain;
        probe_restamp(observation);
    }
}

struct stamp findings_probe(void *context, struct stamper *stamper, const char *path)
{
    struct findings *findings = context;
    struct observation *observation = &findings->observation;
    struct buffer *contents = stamper->contents;
    int probe = probe_of(path);
    stamper->tells_folders = false;
    if (probe >= 0) {
        repeat_probe(findings, stamper, probe, path + strlen(probe_prefixes[probe]));
    } else {
        /* A later release may have probes that this one does not know. */
        observation->is_made = text_starts_with(path, NAMES_PREFIX);
        observation->stamp = (struct stamp){.kind = STAMP_TOO_LARGE};
        observation->content.size = 0;
        if (observation->is_made)
            names_spell(&findings->command->names,
                        (name_set)strtoul(path + strlen(NAMES_PREFIX), NULL, 16),
                        &observation->content);
        probe_restamp(observation);
    }
    stamper->contents = contents;
    if (contents && observation->stamp.kind == STAMP_FILE)
        buffer_add_bytes(contents, buffer_bytes(&observation->content));
    if (findings->name.failed || findings->masked.failed || observation->content.failed)
        error_no_memory(stamper->error);
    return observation->stamp;
}

struct gatherer {
    cupj_action *action;
    const struct names *names;
    struct notes *notes;
    struct stamper stamper;
    struct observation *observation;
    name_set ties; /* the random names that have reached the result */
};

struct guarded_header {
    uint64_t checksum; /* half of it will do */
    const struct note *note;
};

static struct bytes read_file(struct gatherer *gatherer, const char *path)
{
    probe_look(&gatherer->stamper, PROBE_FILE, path, true, gatherer->observation);
    return buffer_bytes(&gatherer->observation->content);
}

static void add_code(struct gatherer *gatherer, struct bytes code)
{
    cupj_action_add_output(gatherer->action, output_names[TOOL_CODE], code.data, code.size);
    gatherer->ties |= names_in_code(gatherer->names, code);
    temporary_search_marks(gatherer->notes, code);
}

static void add_text(struct gatherer *gatherer, int output, struct bytes text)
{
    const struct names *names = gatherer->names;
    struct buffer masked = {0};
    gatherer->ties |= names_mask(names, text, &masked);
    cupj_action_add_output(gatherer->action, output_names[output], masked.data, masked.size);
    if (masked.failed)
        error_no_memory(gatherer->stamper.error);
    buffer_free(&masked);
    gatherer->ties |= names_in_code(names, text) & names_without_placeholder(names);
    temporary_search_marks(gatherer->notes, text);
}

/* A compiler words its messages for a terminal in another way. And only one pipe for both streams
 * keeps their order. */
static void note_streams(struct notes *notes, const struct run *run)
{
    bool has_out = run->logs[0].size, has_err = run->logs[1].size;
    if (has_out)
        notes_add(notes, PROBE_STREAM, "1");
    if (has_err)
        notes_add(notes, PROBE_STREAM, "2");
    if (has_err && (has_out || probe_streams_are_one()))
        notes_add(notes, PROBE_STREAM, "both");
}

static bool take_outputs(struct gatherer *gatherer, const struct run *run, struct error *error)
{
    for (int i = 0; i < TOOL_FILE_COUNT; i++) {
        const char *path = gatherer->notes->outputs[i].path;
        struct bytes content = *path ? read_file(gatherer, path) : bytes_of("");
        if (*path && (!content.size || !gatherer->notes->outputs[i].is_closed ||
                      !checksum_equal(checksum_of(content), gatherer->notes->outputs[i].checksum)))
            return error_set(error, CODE_UNAVAILABLE,
                             "%s is empty, too large, or not as the compiler left it", path);
        if (i == TOOL_CODE)
            add_code(gatherer, content);
        else
            add_text(gatherer, i, content);
    }
    add_text(gatherer, TOOL_STDOUT, buffer_bytes(&run->logs[0]));
    add_text(gatherer, TOOL_STDERR, buffer_bytes(&run->logs[1]));
    note_streams(gatherer->notes, run);
    gatherer->ties |= gatherer->notes->ties;
    return true;
}

static int by_checksum(const void *a, const void *b)
{
    const struct guarded_header *first = a, *second = b;
    return (first->checksum > second->checksum) - (first->checksum < second->checksum);
}

/* For #pragma once, gcc takes two copies of a header for one file if their times are equal too. */
static void note_times_of_copies(struct notes *notes, struct guarded_header *headers, size_t count)
{
    if (count)
        qsort(headers, count, sizeof *headers, by_checksum);
    for (size_t i = 1; i < count; i++) {
        const struct note *first = headers[i - 1].note, *second = headers[i].note;
        if (headers[i - 1].checksum == headers[i].checksum &&
            first->stamp.inode != second->stamp.inode) {
            notes_add(notes, PROBE_TIMES, first->name);
            notes_add(notes, PROBE_TIMES, second->name);
        }
    }
}

/* `#pragma GCC dependency "file"` makes no call if the preprocessor has read that file already. A
 * macro may put the pragma together, so either half of it counts. */
static bool may_compare_times(struct bytes text)
{
    static const char word[] = "dependency";
    const char *end = text.data + text.size;
    for (const char *at = text.data; (at = memmem(at, (size_t)(end - at), word, strlen(word)));
         at++) {
        const char *before = at, *after = at + strlen(word);
        if (at > text.data && (isalnum((uint8_t)at[-1]) || at[-1] == '_'))
            continue;
        while (before > text.data && isblank((uint8_t)before[-1]))
            before--;
        while (after < end && (isblank((uint8_t)*after) || *after == '\\'))
            after++;
        if ((before - text.data >= 3 && text_starts_with(before - 3, "GCC")) ||
            (after < end && (*after == '"' || *after == '<') && bytes_contain(text, "_Pragma")))
            return true;
    }
    return false;
}

static bool is_file(const struct note *note)
{
    return note && note->probe == PROBE_FILE && note->stamp.kind == STAMP_FILE;
}

/* A header or a variable that has a random name leads there whatever the command says. */
static void search_inputs(struct gatherer *gatherer, const struct command *command)
{
    struct notes *notes = gatherer->notes;
    struct buffer guarded = {0};
    bool has_preprocessor = command_may_include(command);
    bool compares_times = notes->compares_times || may_compare_times(buffer_bytes(&command->key));
    for (size_t i = 0; i < notes->count; i++) {
        const struct note *note = notes_at(notes, i);
        if (!note || (note->probe != PROBE_VARIABLE && !is_file(note)))
            continue;
        probe_look(&gatherer->stamper, note->probe, note->name, true, gatherer->observation);
        struct bytes content = buffer_bytes(&gatherer->observation->content);
        gatherer->ties |= names_in_text(gatherer->names, content);
        if (!has_preprocessor || !is_file(note))
            continue;
        compares_times |= may_compare_times(content);
        if (bytes_contain(content, "pragma") && bytes_contain(content, "once"))
            buffer_add(&guarded, &(struct guarded_header){checksum_of(content).low, note},
                       sizeof(struct guarded_header));
    }
    for (size_t i = 0; compares_times && i < notes->count && !notes->refusing; i++)
        if (is_file(notes_at(notes, i)))
            notes_add(notes, PROBE_TIMES, notes_at(notes, i)->name);
    if (guarded.failed)
        error_no_memory(gatherer->stamper.error);
    note_times_of_copies(notes, (void *)guarded.data, guarded.size / sizeof(struct guarded_header));
    buffer_free(&guarded);
}

static void list_probes(struct gatherer *gatherer)
{
    struct buffer probes = {0};
    for (size_t i = 0; i < gatherer->notes->count && !gatherer->notes->refusing; i++) {
        const struct note *note = notes_at(gatherer->notes, i);
        if (!note || note->probe == PROBE_OWN)
            continue;
        buffer_add_text(&probes, probe_prefixes[note->probe]);
        gatherer->ties |= names_mask(gatherer->names, bytes_of(note->name), &probes);
        buffer_add_char(&probes, '\0');
    }
    if (gatherer->ties)
        buffer_printf(&gatherer->action->paths, NAMES_PREFIX "%x%c", gatherer->ties, '\0');
    buffer_add_bytes(&gatherer->action->paths, buffer_bytes(&probes));
    gatherer->action->paths.failed |= probes.failed;
    buffer_free(&probes);
}

static bool is_whole(const struct run *run, struct error *error)
{
    if (run->notes->refusing)
        return error_set(error, CODE_UNAVAILABLE, "%s", run->notes->refusal);
    if (run->status != 0)
        return error_set(error, CODE_COMPILE_FAILED, "it failed");
    if (run->notes->untraced)
        return error_set(error, CODE_UNAVAILABLE,
                         "it runs a program that cannot be traced, such as a static one");
    return !(run->logs[0].failed || run->logs[1].failed) || error_no_memory(error);
}

bool findings_gather(struct findings *findings, const struct run *run, cupj_action *action,
                     struct error *error)
{
    struct gatherer gatherer = {action, &findings->command->names, run->notes, stamper_new(error),
                                .observation = &findings->observation};
    error->code = CODE_OK;
    if (is_whole(run, error) && take_outputs(&gatherer, run, error)) {
        search_inputs(&gatherer, findings->command);
        list_probes(&gatherer);
    }
    action->tied = gatherer.ties;
    if (action->paths.failed)
        error_no_memory(error);
    /* Each probe is repeated, to see that nothing has changed during the compile. */
    struct stamper stamper = stamper_new(error);
    for (struct bytes paths = buffer_bytes(&action->paths); paths.size && error->code == CODE_OK;) {
        struct stamp stamp = findings_probe(findings, &stamper, bytes_take_string(&paths));
        buffer_add(&action->stamps, &stamp, sizeof stamp);
    }
    return is_whole(run, error) && error->code == CODE_OK;
}

void findings_free(struct findings *findings)
{
    buffer_free(&findings->observation.content);
    buffer_free(&findings->name);
    buffer_free(&findings->masked);
}

static bool write_file(const char *path, struct bytes content, struct error *error)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    bool written = fd >= 0 && bytes_write(fd, content);
    if (fd >= 0 && close(fd) != 0)
        written = false;
    return written || error_set(error, CODE_UNAVAILABLE, "cannot write %s: %m", path);
}

bool findings_replay(const struct command *command, const cupj_action *action, struct error *error)
{
    struct buffer texts[TOOL_OUTPUT_COUNT] = {0};
    struct bytes outputs[TOOL_OUTPUT_COUNT];
    bool done = true;
    for (int i = 0; i < TOOL_OUTPUT_COUNT && done; i++) {
        outputs[i].data = cupj_action_output(action, output_names[i], &outputs[i].size);
        done = outputs[i].data || error_nonsense(error, "a result that lacks an output");
        if (done && i != TOOL_CODE) {
            names_unmask(&command->names, outputs[i], &texts[i]);
            outputs[i] = buffer_bytes(&texts[i]);
            done = !texts[i].failed || error_no_memory(error);
        }
    }
    if (done && command->replaces_code)
        unlink(command->files[TOOL_CODE]);
    for (int i = TOOL_FILE_COUNT - 1; i >= 0 && done; i--)
        done = !command->files[i][0] || write_file(command->files[i], outputs[i], error);
    if (done) {
        bytes_write(STDOUT_FILENO, outputs[TOOL_STDOUT]);
        bytes_write(STDERR_FILENO, outputs[TOOL_STDERR]);
    }
    for (int i = 0; i < TOOL_OUTPUT_COUNT; i++)
        buffer_free(&texts[i]);
    return done;
}
