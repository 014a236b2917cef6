#include "daemon/cache/memory_cache.h"
#include "tests/harness/unit.h"

static struct memory_cache cache;

static struct digest key_of(char key)
{
    return digest_of((struct bytes){&key, 1});
}

/* Entries of different variants have different manifests. All have one footprint. */
static struct entry *entry_of(char key, char variant, uid_t uid)
{
    struct buffer body = {0};
    struct digest digest = key_of(key);
    manifest_encode(&(struct manifest){.folder = {&variant, 1}}, &body);
    outcome_encode(&(struct outcome){.message = "", .hint = ""}, &body);
    struct tenant tenant = tenant_of_user(uid);
    return entry_new(&digest, &tenant, body);
}

static void put(char key, char variant, uid_t uid)
{
    struct entry *entry = entry_of(key, variant, uid);
    memory_cache_put(&cache, entry);
    entry_release(entry);
}

static void open_for(size_t count)
{
    struct entry *sample = entry_of('a', 'a', 0);
    memory_cache_init(&cache, count * entry_footprint(sample));
    entry_release(sample);
}

/* Also marks the key's first entry as used. */
static size_t use(char key, uint64_t since)
{
    struct digest digest = key_of(key);
    struct entries found = memory_cache_get(&cache, &digest, since);
    size_t count = found.count;
    if (count)
        memory_cache_touch(&cache, found.items[0]);
    entries_release(&found);
    return count;
}

TEST(the_least_recently_used_leaves_first)
{
    open_for(2);
    put('a', 0, 0);
    put('b', 0, 0);
    use('a', 0);
    put('c', 0, 0);
    assert_true(use('a', 0) && !use('b', 0) && use('c', 0));
    memory_cache_close(&cache);
}

TEST(an_entry_takes_the_place_of_one_with_its_manifest)
{
    open_for(9);
    put('a', 1, 0);
    put('a', 2, 0);
    uint64_t seen = cache.serial;
    put('a', 1, 0);
    assert_int_equal(use('a', 0), 2);
    assert_int_equal(use('a', seen), 1);
    memory_cache_close(&cache);
}

TEST(clearing_a_tenant_leaves_the_others)
{
    open_for(9);
    put('a', 0, 1);
    put('b', 0, 2);
    struct tenant tenant = tenant_of_user(1);
    assert_int_equal(memory_cache_clear(&cache, &tenant), 1);
    assert_true(!use('a', 0) && use('b', 0));
    memory_cache_close(&cache);
}

TEST(it_keeps_its_bounds_under_any_sequence_of_stores)
{
    open_for(20);
    for (size_t trial = 0; trial < TRIALS; trial++) {
        char key = (char)random_below(3);
        put(key, (char)random_below(12), 0);
        assert_in_range(use(key, 0), 1, MOST_VARIANTS);
        size_t entries, bytes;
        struct tenant tenant = tenant_of_user(0);
        memory_cache_usage(&cache, &tenant, &entries, &bytes);
        assert_true(entries <= 20 && bytes == cache.bytes);
    }
    memory_cache_close(&cache);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_least_recently_used_leaves_first),
        cmocka_unit_test(an_entry_takes_the_place_of_one_with_its_manifest),
        cmocka_unit_test(clearing_a_tenant_leaves_the_others),
        cmocka_unit_test(it_keeps_its_bounds_under_any_sequence_of_stores),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
