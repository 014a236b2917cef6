#include "daemon/job/outcome.h"

/* The CPU time shares the word of the flags, where every release passes over bits that it does not
 * know. So the nodes of a fleet can be upgraded one by one. */
enum {
    FLAG_BITS = 8,
    MOST_CPU_MS = UINT32_MAX >> FLAG_BITS
};

void outcome_encode(const struct outcome *outcome, struct buffer *out)
{
    uint64_t cpu_ms = outcome->cpu_us / 1000;
    cpu_ms = cpu_ms < MOST_CPU_MS ? cpu_ms : MOST_CPU_MS;
    buffer_add_u32(out, outcome->code);
    buffer_add_u32(out, outcome->nvrtc_status);
    buffer_add_u32(out, outcome->flags | (uint32_t)cpu_ms << FLAG_BITS);
    buffer_add_u64(out, outcome->wall_us);
    buffer_add_sized(out, bytes_of(outcome->message));
    buffer_add_sized(out, bytes_of(outcome->hint));
    buffer_add_sized(out, outcome->log);
    /* The image's place among these tells its type. */
    for (enum output type = 0; type < OUTPUT_COUNT; type++)
        buffer_add_sized(out, type == outcome->type ? outcome->image : bytes_of(""));
    strings_encode(&outcome->lowered, out);
    if (outcome->named_count)
        buffer_add_u32(out, (uint32_t)outcome->named_count);
    for (size_t i = 0; i < outcome->named_count; i++) {
        buffer_add_sized(out, bytes_of(outcome->named[i].type));
        buffer_add_sized(out, outcome->named[i].data);
    }
}

void outcome_decode(struct outcome *outcome, struct reader *reader, struct arena *arena)
{
    uint32_t code = reader_u32(reader);
    reader->failed |= code >= CODE_COUNT;
    outcome->code = reader->failed ? CODE_WORKER_DIED : code;
    outcome->nvrtc_status = reader_u32(reader);
    uint32_t flags = reader_u32(reader);
    outcome->flags = flags & ((1U << FLAG_BITS) - 1);
    outcome->cpu_us = (uint64_t)(flags >> FLAG_BITS) * 1000;
    outcome->wall_us = reader_u64(reader);
    outcome->message = reader_sized(reader).data;
    outcome->hint = reader_sized(reader).data;
    outcome->log = reader_sized(reader);
    for (enum output type = 0; type < OUTPUT_COUNT; type++) {
        struct bytes image = reader_sized(reader);
        if (image.size || type == 0) {
            outcome->type = type;
            outcome->image = image;
        }
    }
    outcome->lowered = strings_decode(reader, arena);
    outcome->named_count = reader->left.size ? reader_count(reader, 18) : 0;
    outcome->named = arena_zeroed(arena, outcome->named_count, sizeof *outcome->named);
    for (size_t i = 0; i < outcome->named_count; i++) {
        outcome->named[i].type = reader_sized(reader).data;
        outcome->named[i].data = reader_sized(reader);
    }
}
