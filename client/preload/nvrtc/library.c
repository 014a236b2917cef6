#include "client/preload/nvrtc/library.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/preload/common/loader.h"
#include "client/preload/nvrtc/exports.h"
#include "util/buffer.h"

static struct library *libraries;

/* Adds `new` if the object has no library yet. With NULL, it only finds. */
static struct library *find_or_add(const struct link_map *object, struct library *new)
{
    lock();
    struct library **place = &libraries;
    while (*place && (*place)->object != object)
        place = &(*place)->next;
    struct library *library = *place ? *place : (*place = new);
    unlock();
    return library;
}

/* The object's own name may be relative to a folder that the process has left. */
static void find_path(struct library *library)
{
    char folder[PATH_MAX] = "", path[2 * PATH_MAX];
    const char *name = library->object->l_name;
    if (name[0] != '/' && dlinfo(library->handle, RTLD_DI_ORIGIN, folder) == 0)
        snprintf(path, sizeof path, "%s/%s", folder, basename(name));
    else
        snprintf(path, sizeof path, "%s", name);
    if (!realpath(path, library->path))
        snprintf(library->path, sizeof library->path, "%s", path);
}

static void name_builtins(const struct library *library, char name[NAME_MAX])
{
    int (*version)(int *, int *) = next_dlsym(library->handle, "nvrtcVersion"), major = 0,
                              minor = 0;
    if (version)
        version(&major, &minor);
    snprintf(name, NAME_MAX, "libnvrtc-builtins.so.%d.%d", major, minor);
}

/* NVRTC opens its builtins by name, and only its wheels look beside themselves. This is for one
 * that the program did not find through its own search path. */
static void open_builtins(const struct library *library)
{
    char name[NAME_MAX], path[PATH_MAX + NAME_MAX];
    name_builtins(library, name);
    snprintf(path, sizeof path, "%.*s%s", (int)(basename(library->path) - library->path),
             library->path, name);
    dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

/* The folders in which the loader seeks what `object` opens by name. The caller frees it. */
static Dl_serinfo *search_path_of(const struct link_map *object)
{
    Dl_serinfo size;
    Dl_serinfo *folders =
        dlinfo((void *)object, RTLD_DI_SERINFOSIZE, &size) == 0 ? malloc(size.dls_size) : NULL;
    if (folders) {
        *folders = size;
        dlinfo((void *)object, RTLD_DI_SERINFO, folders);
    }
    return folders;
}

/* NVRTC's search begins with folders of its own, and then goes on like the preload's. */
static void *open_as_nvrtc_would(const struct library *library, const char *name)
{
    void *handle = dlopen(name, RTLD_NOW | RTLD_NOLOAD);
    Dl_serinfo *its = search_path_of(library->object), *ours = search_path_of(object_of_preload());
    bool is_known = its && ours;
    unsigned own = is_known ? its->dls_cnt : 0;
    for (unsigned rest = is_known ? ours->dls_cnt : 0;
         own && rest &&
         strcmp(its->dls_serpath[own - 1].dls_name, ours->dls_serpath[rest - 1].dls_name) == 0;
         rest--)
        own--;
    for (unsigned i = 0; i < own && !handle; i++) {
        char path[PATH_MAX + NAME_MAX];
        snprintf(path, sizeof path, "%s/%s", its->dls_serpath[i].dls_name, name);
        handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    }
    free(its);
    free(ours);
    return handle || !is_known ? handle : dlopen(name, RTLD_NOW | RTLD_LOCAL);
}

/* Whether the kernel says "(deleted)" of the file that `object` was loaded from. */
static bool was_replaced(const struct link_map *object)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    uintptr_t address = (uintptr_t)object->l_ld;
    char *line = NULL, *end;
    size_t room = 0;
    bool found = false;
    while (maps && !found && getline(&line, &room, maps) > 0)
        found = strtoul(line, &end, 16) <= address && address < strtoul(end + 1, NULL, 16);
    bool replaced = found && strstr(line, " (deleted)\n");
    free(line);
    if (maps)
        fclose(maps);
    return replaced;
}

bool library_find_builtins(const struct library *library, char path[PATH_MAX], char why[WHY_SIZE])
{
    char name[NAME_MAX];
    const struct link_map *builtins = NULL;
    name_builtins(library, name);
    void *handle = open_as_nvrtc_would(library, name);
    dlerror(); /* what failed here is not the caller's to hear */
    if (!handle || dlinfo(handle, RTLD_DI_LINKMAP, &builtins) != 0)
        snprintf(why, WHY_SIZE, "%s finds no %s", library->path, name);
    else if (was_replaced(library->object) || was_replaced(builtins) ||
             !realpath(builtins->l_name, path))
        snprintf(why, WHY_SIZE, "%s or its builtins were replaced after they were loaded",
                 library->path);
    else
        return true;
    return false;
}

struct library *library_of(const struct link_map *object)
{
    struct library *library = find_or_add(object, NULL);
    if (library || !object_is_nvrtc(object))
        return library;
    struct library *new = calloc(1, sizeof *new);
    if (!new)
        return NULL;
    new->object = object;
    new->handle = dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD);
    new->compile = next_dlsym(new->handle, "nvrtcCompileProgram");
    find_path(new);
    build_id_of(new->handle, new->build_id);
    const char *named = secure_getenv("CUPJ_NVRTC");
    if (named && strcmp(named, new->path) == 0)
        open_builtins(new);
    if ((library = find_or_add(object, new)) != new)
        free(new);
    return library;
}

/* The loader runs one thread's callbacks at a time, so these need no lock. */
static unsigned long long searched_at; /* its count of objects ever loaded */
static char found[IMPORT_NAME_SIZE];

struct search {
    char *name;
    bool begun;
};

bool is_known_export(const char *name)
{
#define X(name, wrap) #name,
    static word_list names = {WRAPPED_EXPORTS(X) PLAIN_EXPORTS(X) NULL};
#undef X
    return word_find(names, name) >= 0;
}

static void search_imports(const struct dl_phdr_info *object, const Elf64_Dyn *entries)
{
    struct dynamic dynamic = dynamic_read(object->dlpi_addr, entries);
    /* A program that is not position-independent has some imports among its hashed symbols. */
    size_t count = object->dlpi_addr ? dynamic.unhashed : dynamic.count;
    for (size_t i = 0; i < count && !found[0]; i++) {
        const char *name = dynamic.names + dynamic.symbols[i].st_name;
        /* NVRTC itself imports those of its builtins. */
        if (dynamic.symbols[i].st_shndx == SHN_UNDEF &&
            (text_starts_with(name, "nvrtc") || text_starts_with(name, "__nvrtc")) &&
            !text_starts_with(name, "__nvrtc_builtins") && !is_known_export(name))
            snprintf(found, sizeof found, "%s", name);
    }
}

static int search_object(struct dl_phdr_info *object, size_t size, void *context)
{
    (void)size;
    struct search *search = context;
    bool known = !search->begun && object->dlpi_adds == searched_at;
    search->begun = true;
    searched_at = object->dlpi_adds;
    for (size_t i = 0; i < object->dlpi_phnum && !known; i++)
        if (object->dlpi_phdr[i].p_type == PT_DYNAMIC)
            search_imports(object,
                           (const void *)(object->dlpi_addr + object->dlpi_phdr[i].p_vaddr));
    memcpy(search->name, found, sizeof found);
    return known;
}

bool imports_find_unknown(char name[IMPORT_NAME_SIZE])
{
    dl_iterate_phdr(search_object, &(struct search){name, false});
    return name[0];
}

static _Thread_local bool compiler_expected;

/* An address in each NVRTC that was seen to load. */
static const void *_Atomic loaded[128];
static atomic_size_t load_count;

void watch_expect_compiler(bool expected)
{
    compiler_expected = expected;
}

__attribute__((no_sanitize("address", "undefined"))) void watch_nvrtc_loads(const void *caller)
{
    loaded[load_count++ % COUNT(loaded)] = caller;
}

static bool was_seen_to_load(const struct link_map *object)
{
    for (size_t i = 0; i < COUNT(loaded); i++)
        if (loaded[i] && object_at(loaded[i]) == object)
            return true;
    return false;
}

/* nvcc's programs have the same front end. */
void watch_compiler_runs(const void *caller)
{
    if (!compiler_expected && report_is_wanted() && was_seen_to_load(object_at(caller)))
        report_not_served(
            "?", "in this process",
            "NVRTC is linked statically, or is called in a way that cupj cannot wrap");
}

/* A program with a getenv() of its own, such as bash, hides each NVRTC's loading. */
static bool sees_loading(void)
{
    char *(*volatile bound)(const char *) = getenv;
    return object_at(bound) == object_of_preload();
}

static void report_if_hidden(const struct link_map *object)
{
    static atomic_flag reported = ATOMIC_FLAG_INIT;
    if (object_has_nvrtcs_name(object) && !find_or_add(object, NULL) && !was_seen_to_load(object) &&
        sees_loading() && !atomic_flag_test_and_set(&reported))
        report_not_served("?", "in this process",
                          "NVRTC was loaded under RTLD_DEEPBIND or dlmopen(), and may compile "
                          "unseen");
}

void watch_search_handle(void *handle)
{
    if (report_is_wanted())
        report_if_hidden(object_at(next_dlsym(handle, "nvrtcCompileProgram")));
}

/* It runs in the preload's destructor, where to open the preload would run its constructors again.
 */
void watch_search_process(void)
{
    const struct link_map *object = report_is_wanted() ? object_of_preload() : NULL;
    while (object && (object = object->l_next))
        if (object_is_nvrtc(object))
            report_if_hidden(object);
}
