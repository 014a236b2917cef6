#include "daemon/worker/blame.h"

#include <string.h>

/* The tools give the same status for a failed allocation as for an error in the code. */
static const char *const shortages[] = {"error: out of memory",      "Memory allocation failure",
                                        "LLVM ERROR: out of memory", "std::bad_alloc",
                                        "Cannot allocate memory",    "ERROR_OUT_OF_MEMORY"};

static const char *const marks[] = {"error", "Error", "ERROR", "fatal"};

static bool has_any(struct bytes line, const char *const *texts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (bytes_contain(line, texts[i]))
            return true;
    return false;
}

/* The source words these errors itself, and may say anything. */
static const char *const quotations[] = {"static assertion failed", "#error directive"};

/* So may a warning. But one about an option has no line end, and an error may follow it. */
static bool only_warns(struct bytes line)
{
    static const char *const lesser[] = {": warning", ": remark", "warning :", "info    :"};
    static const char *const grave[] = {"error:", "error #", "error   :", "fatal   :"};
    return has_any(line, lesser, COUNT(lesser)) && !has_any(line, grave, COUNT(grave));
}

/* Whether the line reports an error, and not just that there were some. */
static bool names_a_cause(struct bytes line)
{
    return has_any(line, marks, COUNT(marks)) && !bytes_contain(line, "aborted due to errors") &&
           !bytes_contain(line, " detected in th");
}

/* True if the work has failed as the input's fault, and the log does not say why. */
static bool is_unexplained(struct work *work)
{
    struct outcome *outcome = &work->outcome;
    if ((outcome->code != CODE_COMPILE_FAILED && outcome->code != CODE_LINK_FAILED) ||
        *outcome->message)
        return false;
    bool short_of_memory = false, explained = false;
    for (struct bytes rest = buffer_bytes(&work->log); rest.size;) {
        struct bytes line = bytes_take_line(&rest);
        if (bytes_start_with(line, " ")) /* it quotes the source */
            continue;
        if (has_any(line, quotations, COUNT(quotations))) {
            explained = true;
        } else if (!only_warns(line)) {
            short_of_memory |= has_any(line, shortages, COUNT(shortages));
            explained |= names_a_cause(line);
        }
    }
    if (short_of_memory) {
        work_fail(work, CODE_WORKER_DIED, "the job ran out of memory");
        work_hint(work, "give the daemon more memory, or lift its ulimit -v");
    }
    return !short_of_memory && !explained;
}

void blame_compile(struct work *work)
{
    if (is_unexplained(work))
        work_fail(work, CODE_WORKER_DIED, "NVRTC failed, and its log names no cause");
}

void blame_check(struct work *work)
{
    if (is_unexplained(work))
        work->outcome.flags |= OUTCOME_VOLATILE;
}
