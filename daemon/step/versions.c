#include "daemon/step/versions.h"

#include "daemon/job/job.h"

/* Under version 1, both linkers were given containers whole, and skipped parts of some. */
static bool unpacks_an_input(const struct job *job)
{
    for (size_t i = 0; i < job->part_count; i++)
        if (job->parts[i].needs_unpacking)
            return true;
    return false;
}

/* Under version 1, nvJitLink 12 could drop a fatbin or accept a symbol that LTO-IR and other code
 * both define, 12.0 could link freed memory, and from 13.4 LTO left a line of its own in the log.
 */
static bool is_mended_link(const struct job *job, const struct report *toolkit)
{
    unsigned version = toolkit->linker_version;
    bool lto = job->flags & JOB_LTO;
    if (version >= 1300)
        return lto && version >= 1304 && !strings_have(&job->options, "-verbose");
    for (size_t i = 0; i < job->part_count; i++) {
        enum input_type type = job->parts[i].type;
        if (type == INPUT_FATBIN || (type == INPUT_OBJECT && version == 1200) ||
            (lto && type != INPUT_LTOIR && type != INPUT_LIBRARY))
            return true;
    }
    return false;
}

const char *versions_of_key(const struct job *job, const struct report *toolkit)
{
    switch (job->kind) {
    case JOB_COMPILE:
    case JOB_EXACT_COMPILE:
        /* Under version 1, a compile could inherit options from the one before it on its worker.
         * Under version 2, namesakes in two folders were never one file. Under version 3, a value
         * could come from the name of another random folder. */
        return job->flags & JOB_ANY_FOLDER ? "cupj key 4"
               : job_has_namesakes(job)    ? "cupj key 3"
                                           : "cupj key 2";
    case JOB_ACTION:
        /* Under version 1, a result could be cut off by a full disk, or be another container's. */
        return "cupj key 2";
    case JOB_LINK:
    case JOB_DRIVER_LINK:
        return unpacks_an_input(job) || (job->kind == JOB_LINK && is_mended_link(job, toolkit))
                   ? "cupj key 2"
                   : "cupj key 1";
    default:
        return "cupj key 1";
    }
}

bool versions_rule_out(const struct job *job, const struct entry *entry)
{
    bool outdated = entry->outcome.flags & OUTCOME_USED_UNSAFE_PCH;
    for (size_t i = 0; job->kind == JOB_EXACT_COMPILE && i < entry->manifest.count; i++)
        outdated |= entry->manifest.items[i].kind == STAMP_FILE &&
                    job_may_mistake(job, entry->manifest.items[i].path);
    return outdated;
}
