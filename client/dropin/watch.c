#include "client/dropin/watch.h"

#include "client/dropin/library.h"
#include "client/dropin/objects.h"
#include "client/dropin/report.h"

static _Thread_local bool compiler_expected;

void watch_expect_compiler(bool expected)
{
    compiler_expected = expected;
}

void watch_compiler_runs(void)
{
    if (!compiler_expected)
        report_not_served(
            "?", "in this process",
            "NVRTC is linked statically, or is called in a way that cupj cannot wrap");
}

void watch_for_hidden_nvrtc(void)
{
    if (!report_is_wanted())
        return;
    for (const struct link_map *object = object_of_dropin(); object; object = object->l_next)
        if (object_is_nvrtc(object) && !library_is_known(object))
            report_not_served("?", "in this process",
                              "NVRTC was loaded under RTLD_DEEPBIND, and may have compiled unseen");
}
