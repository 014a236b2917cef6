#include "client/programs/findings.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "client/programs/answers.h"
#include "client/trace/temporary.h"

struct gatherer {
    struct findings *findings;
    const struct names *names;
    struct notes *notes;
    struct stamper stamper;
    struct sight sight; /* of the file in hand */
};

struct guarded_header {
    uint64_t checksum; /* half of it will do */
    const struct note *note;
};

static struct bytes read_file(struct gatherer *gatherer, const char *path)
{
    probe_look(&gatherer->stamper, PROBE_FILE, path, true, &gatherer->sight);
    return buffer_bytes(&gatherer->sight.content);
}

static void add_text(struct gatherer *gatherer, enum program_output output, struct bytes text)
{
    struct findings *findings = gatherer->findings;
    const struct names *names = gatherer->names;
    findings->ties |= names_mask(names, text, &findings->outputs[output]);
    findings->ties |= names_in_code(names, text) & names_without_placeholder(names);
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
    struct findings *findings = gatherer->findings;
    for (int i = 0; i < PROGRAM_FILE_COUNT; i++) {
        const char *path = gatherer->notes->outputs[i].path;
        if (!*path)
            continue;
        struct bytes content = read_file(gatherer, path);
        if (!content.size || !gatherer->notes->outputs[i].is_closed ||
            !checksum_equal(checksum_of(content), gatherer->notes->outputs[i].checksum))
            return error_set(error, CODE_UNAVAILABLE,
                             "%s is empty, too large, or not as the compiler left it", path);
        if (i == PROGRAM_CODE)
            buffer_add_bytes(&findings->outputs[i], content);
        else
            add_text(gatherer, i, content);
    }
    struct bytes code = buffer_bytes(&findings->outputs[PROGRAM_CODE]);
    temporary_search_marks(gatherer->notes, code);
    findings->ties |= names_in_code(gatherer->names, code);
    add_text(gatherer, PROGRAM_STDOUT, buffer_bytes(&run->logs[0]));
    add_text(gatherer, PROGRAM_STDERR, buffer_bytes(&run->logs[1]));
    note_streams(gatherer->notes, run);
    findings->ties |= gatherer->notes->ties;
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
    bool has_preprocessor = command->invocation->program == PROGRAM_NVCC;
    bool compares_times = notes->compares_times || may_compare_times(buffer_bytes(&command->key));
    for (size_t i = 0; i < notes->count; i++) {
        const struct note *note = notes_at(notes, i);
        if (!note || (note->probe != PROBE_VARIABLE && !is_file(note)))
            continue;
        probe_look(&gatherer->stamper, note->probe, note->name, true, &gatherer->sight);
        struct bytes content = buffer_bytes(&gatherer->sight.content);
        gatherer->findings->ties |= names_in_text(gatherer->names, content);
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
    struct findings *findings = gatherer->findings;
    struct buffer probes = {0};
    for (size_t i = 0; i < gatherer->notes->count && !gatherer->notes->refusing; i++) {
        const struct note *note = notes_at(gatherer->notes, i);
        if (!note || note->probe == PROBE_OWN)
            continue;
        buffer_add_text(&probes, probe_prefixes[note->probe]);
        findings->ties |= names_mask(gatherer->names, bytes_of(note->name), &probes);
        buffer_add_char(&probes, '\0');
    }
    if (findings->ties)
        buffer_printf(&findings->paths, NAMES_PREFIX "%x%c", findings->ties, '\0');
    buffer_add_bytes(&findings->paths, buffer_bytes(&probes));
    findings->paths.failed |= probes.failed;
    buffer_free(&probes);
}

static bool is_whole(const struct findings *findings, const struct run *run, struct error *error)
{
    if (run->notes->refusing)
        return error_set(error, CODE_UNAVAILABLE, "%s", run->notes->refusal);
    if (run->status != 0)
        return error_set(error, CODE_COMPILE_FAILED, "it failed");
    if (run->notes->untraced)
        return error_set(error, CODE_UNAVAILABLE,
                         "it runs a program that cannot be traced, such as a static one");
    bool failed = run->logs[0].failed || run->logs[1].failed || findings->paths.failed;
    for (size_t i = 0; i < PROGRAM_OUTPUT_COUNT; i++)
        failed |= findings->outputs[i].failed;
    return !failed || error_no_memory(error);
}

bool findings_gather(struct findings *findings, const struct command *command,
                     const struct run *run, struct error *error)
{
    struct gatherer gatherer = {findings, &command->names, run->notes,
                                .stamper = stamper_new(error)};
    error->code = CODE_OK;
    if (is_whole(findings, run, error) && take_outputs(&gatherer, run, error)) {
        search_inputs(&gatherer, command);
        list_probes(&gatherer);
    }
    buffer_free(&gatherer.sight.content);
    return error->code == CODE_OK && is_whole(findings, run, error) &&
           answers_make(&(struct ask){.paths = buffer_bytes(&findings->paths)}, &command->names,
                        run->notes, &findings->answer, error);
}

void findings_free(struct findings *findings)
{
    for (size_t i = 0; i < PROGRAM_OUTPUT_COUNT; i++)
        buffer_free(&findings->outputs[i]);
    buffer_free(&findings->paths);
    answer_free(&findings->answer);
}
