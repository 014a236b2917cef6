#include "client/preload/tools/trace/libraries.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/dynamic.h"

/* In each folder of its search, the loader may try these first. */
static const char *const variants[] = {"glibc-hwcaps/x86-64-v4",
                                       "glibc-hwcaps/x86-64-v3",
                                       "glibc-hwcaps/x86-64-v2",
                                       "tls",
                                       "haswell",
                                       "x86_64"};

struct search {
    struct notes *notes;
    const char *program;
    struct buffer folders; /* each with a NUL */
};

static void add_folder(struct search *search, const char *folder)
{
    buffer_add(&search->folders, folder, strlen(folder) + 1);
    for (size_t i = 0; i < COUNT(variants); i++) {
        char path[2 * PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", folder, variants[i]);
        const struct note *note = notes_add(search->notes, PROBE_KIND, path);
        if (note && note->stamp.kind != STAMP_ABSENT)
            buffer_add(&search->folders, path, strlen(path) + 1);
    }
}

/* $ORIGIN is the folder of `owner`. */
static void add_list(struct search *search, const char *list, const char *owner)
{
    for (bool more = list && *list; more; list++) {
        const char *origin = text_starts_with(list, "$ORIGIN")     ? "$ORIGIN"
                             : text_starts_with(list, "${ORIGIN}") ? "${ORIGIN}"
                                                                   : "";
        int size = (int)strcspn(list += strlen(origin), ":;");
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%.*s%.*s", *origin ? (int)(basename(owner) - owner) : 0,
                 owner, size, list);
        if (memchr(list, '$', (size_t)size))
            notes_refuse(search->notes, "the loader expands %.*s", size, list);
        add_folder(search, *folder ? folder : ".");
        more = *(list += size);
    }
}

static bool is_cupjs(const char *path)
{
    return strstr(path, "/libcupj-") || text_starts_with(path, "/proc/");
}

static int add_run_path(struct dl_phdr_info *object, size_t size, void *context)
{
    (void)size;
    struct search *search = context;
    for (size_t i = 0; i < object->dlpi_phnum && !is_cupjs(object->dlpi_name); i++) {
        const void *entries = (const void *)(object->dlpi_addr + object->dlpi_phdr[i].p_vaddr);
        if (object->dlpi_phdr[i].p_type == PT_DYNAMIC)
            add_list(search, dynamic_read(object->dlpi_addr, entries).run_path,
                     *object->dlpi_name ? object->dlpi_name : search->program);
    }
    return 0;
}

static int note_library(struct dl_phdr_info *library, size_t size, void *context)
{
    (void)size;
    struct search *search = context;
    const char *name = strrchr(library->dlpi_name, '/');
    if (!name++ || is_cupjs(library->dlpi_name))
        return 0;
    notes_add(search->notes, PROBE_PROGRAM, library->dlpi_name);
    notes_add(search->notes, PROBE_LIBRARY, name);
    for (struct bytes rest = buffer_bytes(&search->folders); rest.size;
         rest = bytes_after(rest, strlen(rest.data) + 1)) {
        char path[2 * PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", rest.data, name);
        notes_add(search->notes, PROBE_KIND, path);
    }
    return 0;
}

void libraries_note(struct notes *notes, const char *program)
{
    struct search search = {notes, program, {0}};
    notes_add(notes, PROBE_FILE, "/etc/ld.so.preload");
    notes_add(notes, PROBE_VARIABLE, "LD_AUDIT");
    notes_add(notes, PROBE_VARIABLE, "LD_LIBRARY_PATH");
    add_list(&search, secure_getenv("LD_LIBRARY_PATH"), program);
    dl_iterate_phdr(add_run_path, &search);
    dl_iterate_phdr(note_library, &search);
    if (search.folders.failed)
        notes_refuse(notes, "out of memory");
    buffer_free(&search.folders);
}
