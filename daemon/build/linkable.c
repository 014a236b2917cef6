#include "daemon/build/linkable.h"

bool linkable_check(const struct plan *plan, const struct target *target, struct error *error)
{
    (void)target;
    const struct report *toolkit = plan->means.toolkit;
    if (plan->request->emit != EMIT_RELOCATABLE || !toolkit->linker_limits.no_relocatable_output)
        return true;
    error_set(error, CODE_BAD_REQUEST, "nvJitLink %u.%u cannot link to a relocatable cubin",
              toolkit->linker_version / 100, toolkit->linker_version % 100);
    return error_hint(error, "emit relocatable for each source alone, or use CUDA 13");
}
