/* What workers and the caches' tiers hand over. The input is read as an entry, and as a job. */
#include "daemon/cache/entry.h"
#include "daemon/build/diagnose.h"
#include "daemon/job/frames.h"
#include "tests/fuzz/fuzz.h"

static struct entry *entry_from(struct bytes bytes)
{
    struct buffer body = {0};
    buffer_add_bytes(&body, bytes);
    return entry_new(&(struct digest){0}, &(struct tenant){0}, body);
}

static struct buffer encode_entry(const struct entry *entry)
{
    struct buffer body = {0};
    manifest_encode(&entry->manifest, &body);
    outcome_encode(&entry->outcome, &body);
    return body;
}

/* Decoding drops unknown flags, and what follows a NUL in a text. So it is the second round trip
 * that must change nothing. */
static void check_entry_round_trip(const struct entry *entry)
{
    struct buffer first = encode_entry(entry);
    struct entry *again = entry_from(buffer_bytes(&first));
    REQUIRE(again && bytes_equal(again->outcome.image, entry->outcome.image));
    struct buffer second = encode_entry(again);
    REQUIRE(bytes_equal(buffer_bytes(&first), buffer_bytes(&second)));
    entry_release(again);
    buffer_free(&first);
    buffer_free(&second);
}

static void check_job_round_trip(const struct job *job)
{
    struct buffer first = job_frame(job);
    const struct job *again =
        job_decode(bytes_after(buffer_bytes(&first), sizeof(struct frame)), job->arena);
    REQUIRE(again);
    struct buffer second = job_frame(again);
    REQUIRE(bytes_equal(buffer_bytes(&first), buffer_bytes(&second)));
    buffer_free(&first);
    buffer_free(&second);
}

static void check_diagnosis(const struct entry *entry)
{
    struct job *job = job_new(entry->arena, JOB_COMPILE, 0);
    strings_add(&job->names, job->arena, "f<int>");
    struct error error = {0};
    diagnose(job, &entry->outcome, &error);
    REQUIRE(error.code == entry->outcome.code);
}

int LLVMFuzzerTestOneInput(const char *data, size_t size)
{
    struct bytes input = {data, size};
    struct entry *entry = entry_from(input);
    if (entry) {
        for (size_t i = 0; i < entry->kernels.count; i++)
            touch_text(entry->kernels.items[i].name);
        check_entry_round_trip(entry);
        check_diagnosis(entry);
    }
    entry_release(entry);

    struct arena *arena = arena_new();
    const struct job *job = job_decode(input, arena);
    if (job)
        check_job_round_trip(job);
    arena_release(arena);
    return 0;
}
