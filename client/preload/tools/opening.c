#include "client/preload/tools/opening.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/base/tally.h"
#include "client/lib/connection.h"
#include "util/lexer.h"
#include "util/text.h"

#define IDLE_VARIABLE "CUPJ_HOLD_SECONDS"
#define IDLE_SECONDS 600
#define MOST_BYTES (64 * KIB)

/* The job also remembers these of a stop, as sums with its key. A header that is written anew for
 * each kernel is not worth holding, and nor is what follows it. */
enum {
    WASTED_ONCE = 1,
    WASTED_TWICE
};

/* The others leave something in the preprocessed text, or renumber its lines. */
static word_list directives = {"include", "if",    "ifdef",  "ifndef", "elif", "else",
                               "endif",   "error", "define", "undef",  NULL};

static bool is_beside(const char *source, struct bytes quoted)
{
    char path[2 * PATH_MAX];
    const char *end = quoted.size ? memchr(quoted.data + 1, '"', quoted.size - 1) : NULL;
    if (!end || quoted.data[0] != '"')
        return false;
    snprintf(path, sizeof path, "%.*s%.*s", (int)(basename(source) - source), source,
             (int)(end - quoted.data) - 1, quoted.data + 1);
    return access(path, F_OK) == 0;
}

static void add_stop(struct opening *opening, const struct command *command,
                     const struct lexer *lexer, const struct buffer *settings, bool is_local)
{
    size_t size = (size_t)(lexer->rest.data - buffer_bytes(&command->text).data);
    struct checksum parts[] = {
        checksum_of(buffer_bytes(settings)),
        checksum_of((struct bytes){command->text.data, size}),
        checksum_of(is_local ? command->places.items[PLACE_REAL_FOLDER] : bytes_of("")),
    };
    opening->stop_count -= opening->stop_count == MOST_STOPS;
    opening->stops[opening->stop_count++] =
        (struct stop){size, lexer->line, checksum_of((struct bytes){(char *)parts, sizeof parts})};
    if (!is_local)
        opening->first_local = opening->stop_count;
    else if (opening->first_local == opening->stop_count)
        opening->first_local--;
}

/* A held program knows the source by another name, so no line may ask for that. */
static void find_stops(struct opening *opening, const struct command *command,
                       const struct buffer *settings)
{
    struct bytes text = text_without_bom(buffer_bytes(&command->text));
    struct lexer lexer =
        lexer_new((struct bytes){text.data, text.size < MOST_BYTES ? text.size : MOST_BYTES});
    bool includes = true, is_local = false;
    for (int depth = 0; depth >= 0;) {
        if (includes && !depth)
            add_stop(opening, command, &lexer, settings, is_local);
        includes &= depth > 0;
        struct bytes line = lexer_is_at(&lexer, "#") ? lexer_line(&lexer) : bytes_of("");
        struct bytes rest = after_blanks(bytes_after(line, 1)), word = word_at(rest);
        char name[16];
        snprintf(name, sizeof name, "%.*s", (int)word.size, word.data);
        if (word_find(directives, name) < 0 || bytes_contain(line, "_FILE_"))
            return;
        depth += text_starts_with(name, "if") - (strcmp(name, "endif") == 0);
        if (strcmp(name, "include") == 0) {
            includes = true;
            is_local |= is_beside(command->source, after_blanks(bytes_after(rest, word.size)));
        }
    }
}

/* The key becomes a socket's name, which all can read. So it has the secret's file, and no secret.
 */
static void add_tenant(struct buffer *settings)
{
    const char *path = secure_getenv(TENANT_VARIABLE);
    struct stat file = {0};
    if (path)
        stat(path, &file);
    buffer_printf(settings, "%d %ju %ju %jd.%ld", path != NULL, (uintmax_t)file.st_dev,
                  (uintmax_t)file.st_ino, (intmax_t)file.st_ctim.tv_sec, file.st_ctim.tv_nsec);
}

/* 0 if nothing is to be held. */
static long idle_seconds(struct notes *notes)
{
    const char *text = secure_getenv(IDLE_VARIABLE);
    size_t digits = text ? strspn(text, "0123456789") : 0;
    if (!text || !*text)
        return IDLE_SECONDS;
    if (!text[digits] && digits <= 9)
        return strtol(text, NULL, 10);
    notes_say_not_held(notes, "$" IDLE_VARIABLE " is not a number from 0 to 999999999");
    return 0;
}

void opening_choose(struct opening *opening, const struct command *command, struct notes *notes)
{
    struct tally *tally = tally_open();
    struct rlimit file_size;
    *opening = (struct opening){0};
    if (!tally || !command_has_plain_places(command) ||
        !(notes->held.idle_s = idle_seconds(notes)) || getrlimit(RLIMIT_FSIZE, &file_size) != 0 ||
        file_size.rlim_cur != RLIM_INFINITY)
        return;
    struct buffer settings = {0};
    command_add_settings(command, &settings);
    add_tenant(&settings);
    if (!settings.failed)
        find_stops(opening, command, &settings);
    buffer_free(&settings);
    uint64_t source = checksum_of(bytes_of(command->source)).low;
    notes->held.has_seen_source = tally_has_seen(tally, source);
    tally_see(tally, source);
    for (size_t i = 0; i < opening->stop_count; i++) {
        const struct stop *stop = &opening->stops[i];
        if (tally_has_seen(tally, stop->key.low + WASTED_TWICE))
            break;
        bool is_known = tally_has_seen(tally, stop->key.low);
        if (is_known) {
            notes->held.key = stop->key;
            notes->held.text = checksum_of((struct bytes){command->text.data, stop->size});
            notes->held.size = stop->size;
            notes->held.line = stop->line;
        }
        if (is_known || i < opening->first_local)
            tally_see(tally, stop->key.low);
    }
}

/* A local stop serves only its folder. FlashInfer has a small header of settings in each, after the
 * large one. So such a stop counts only if a tenth of all text was read from there on. */
void opening_learn(const struct opening *opening, const struct command *command,
                   struct notes *notes)
{
    struct bytes folder = {command->source, (size_t)(basename(command->source) - command->source)};
    uint64_t key = notes->held.key.low;
    if (notes->held.was_wasted)
        tally_see(
            tally_open(),
            key + (tally_has_seen(tally_open(), key + WASTED_ONCE) ? WASTED_TWICE : WASTED_ONCE));
    size_t all = 0, local = 0;
    for (size_t i = 0; i < notes->count && opening->first_local < opening->stop_count; i++) {
        const struct note *note = notes_at(notes, i);
        if (!note || note->probe != PROBE_FILE || !note->is_included ||
            note->stamp.kind != STAMP_FILE || strcmp(note->name, command->source) == 0)
            continue;
        bool lies_beside =
            folder.size ? strncmp(note->name, folder.data, folder.size) == 0 : note->name[0] != '/';
        all += note->stamp.size;
        local += local || lies_beside ? note->stamp.size : 0;
    }
    for (size_t i = opening->first_local; i < opening->stop_count && local > all / 10; i++)
        tally_see(tally_open(), opening->stops[i].key.low);
}
