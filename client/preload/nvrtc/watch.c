#include "client/preload/nvrtc/watch.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "client/preload/common/objects.h"
#include "client/preload/common/report.h"
#include "client/preload/nvrtc/library.h"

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
    return object_at(bound) == object_of_dropin();
}

static void report_if_hidden(const struct link_map *object)
{
    static atomic_flag reported = ATOMIC_FLAG_INIT;
    if (object_has_nvrtcs_name(object) && !library_is_known(object) && !was_seen_to_load(object) &&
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

/* It runs in the drop-in's destructor, where to open the drop-in would run its constructors again.
 */
void watch_search_process(void)
{
    const struct link_map *object = report_is_wanted() ? object_of_dropin() : NULL;
    while (object && (object = object->l_next))
        if (object_is_nvrtc(object))
            report_if_hidden(object);
}
