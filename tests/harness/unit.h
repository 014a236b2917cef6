/* cmocka, and random numbers that are the same in every run. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "util/buffer.h"

#define TEST(name) static void name(void **state __attribute__((unused)))

/* How many cases a property test tries. */
enum {
    TRIALS = 5000
};

/* Knuth's 64-bit linear congruential generator, from a fixed seed. */
static inline size_t random_below(size_t bound)
{
    static uint64_t seed = 1;
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    return (seed >> 33) % bound;
}

#define RANDOM_ITEM(array) ((array)[random_below(COUNT(array))])

/* Fills the start of `room` with any bytes. */
static inline struct bytes random_bytes(char *room, size_t most)
{
    size_t size = random_below(most + 1);
    for (size_t i = 0; i < size; i++)
        room[i] = (char)random_below(256);
    return (struct bytes){room, size};
}

static inline void assert_bytes_equal(struct bytes actual, struct bytes expected)
{
    assert_int_equal(actual.size, expected.size);
    assert_memory_equal(actual.data, expected.data, expected.size);
}
