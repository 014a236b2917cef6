/* libcupj against the daemon on $CUPJ_SOCKET. test_library.py runs this in an empty folder. */
#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/lib/cupj.h"
#include "tests/harness/unit.h"

#define SOURCE "extern \"C\" __global__ void kernel(float *x) { *x *= 2; }"
#define MUTE_SOCKET "mute.sock"

enum {
    NO_DEADLINE = -1,
    MANY = 8
};

/* Each test gets a new client, and may leave a result for the teardown to free. */
static cupj_client *client;
static cupj_result *result;
static int descriptors_at_start;

static int count_descriptors(void)
{
    int count = 0;
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return -1;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static int set_up(void **state __attribute__((unused)))
{
    descriptors_at_start = count_descriptors();
    client = cupj_client_new(NULL);
    result = NULL;
    return 0;
}

/* Fails a test that leaks a descriptor. */
static int tear_down(void **state __attribute__((unused)))
{
    cupj_result_free(result);
    cupj_client_free(client);
    return count_descriptors() != descriptors_at_start;
}

static void use_socket(const char *path)
{
    cupj_client_free(client);
    client = cupj_client_new(path);
}

/* Points the client at a socket that takes connections and never answers. The caller closes it. */
static int use_mute_socket(void)
{
    struct sockaddr_un address = {AF_UNIX, MUTE_SOCKET};
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    unlink(MUTE_SOCKET);
    assert_int_equal(bind(listener, (struct sockaddr *)&address, sizeof address), 0);
    assert_int_equal(listen(listener, MANY), 0);
    use_socket(MUTE_SOCKET);
    return listener;
}

static cupj_request *request_for(const char *source)
{
    cupj_request *request = cupj_request_new();
    cupj_add_source(request, "kernel.cu", source);
    cupj_add_arch(request, "sm_90");
    return request;
}

/* Builds into `result`, and frees the request. */
static cupj_status build(cupj_request *request, int timeout_ms)
{
    cupj_status status = cupj_build(client, request, timeout_ms, &result);
    cupj_request_free(request);
    return status;
}

/* A request for a kernel named after `number`, so that a result shows whose it is. */
static cupj_request *numbered_request(size_t number)
{
    char source[64];
    snprintf(source, sizeof source, "extern \"C\" __global__ void k%zu() {}", number);
    return request_for(source);
}

static bool is_numbered(const cupj_result *built, size_t number)
{
    char name[32];
    snprintf(name, sizeof name, "k%zu", number);
    return cupj_result_status(built) == CUPJ_OK && strcmp(cupj_kernel_name(built, 0, 0), name) == 0;
}

/* Whether fifty builds in a row all give the kernel that was asked for. */
static bool keeps_getting_its_own(size_t number)
{
    cupj_request *request = numbered_request(number);
    bool own = true;
    for (int round = 0; round < 50 && own; round++) {
        cupj_result *built;
        cupj_build(client, request, NO_DEADLINE, &built);
        own = is_numbered(built, number);
        cupj_result_free(built);
    }
    cupj_request_free(request);
    return own;
}

TEST(one_call_gives_a_cubin_that_outlives_the_client)
{
    assert_int_equal(cupj_compile(client, SOURCE, "9.0", &result), CUPJ_OK);
    cupj_client_free(client);
    client = NULL;
    assert_int_equal(cupj_image_count(result), 1);
    assert_memory_equal(cupj_image_data(result, 0), "\177ELF", 4);
    assert_int_equal((uintptr_t)cupj_image_data(result, 0) % 8, 0);
    assert_string_equal(cupj_image_arch(result, 0), "sm_90");
    assert_string_equal(cupj_kernel_name(result, 0, 0), "kernel");
    assert_true(cupj_kernel_figure(result, 0, 0, "registers") > 0);
    assert_true(cupj_result_wall_ms(result) > 0);
    assert_null(cupj_image_data(result, 1));
}

TEST(a_request_carries_headers_options_names_and_architectures)
{
    cupj_request *request = request_for("#include \"f.h\"");
    cupj_add_header(request, "f.h", "template <int N> __global__ void NAME() {}");
    cupj_add_option(request, "-DNAME=f");
    cupj_add_name(request, "f<3>");
    cupj_add_arch(request, "sm_80");
    cupj_set(request, "emit", "ptx");
    assert_int_equal(build(request, NO_DEADLINE), CUPJ_OK);
    assert_string_equal(cupj_result_lowered_name(result, "f<3>"), "_Z1fILi3EEvv");
    assert_null(cupj_result_lowered_name(result, "f<4>"));
    assert_non_null(strstr(cupj_image_data(result, 1), ".target sm_80"));
}

TEST(a_failed_compile_has_a_message_a_log_and_no_image)
{
    assert_int_equal(cupj_compile(client, "int i = nonsense;", "sm_90", &result),
                     CUPJ_COMPILE_FAILED);
    assert_string_not_equal(cupj_result_message(result), "");
    assert_non_null(strstr(cupj_result_log(result), "nonsense"));
    assert_int_equal(cupj_image_count(result), 0);
}

TEST(a_failed_call_on_a_request_is_reported_by_the_build)
{
    cupj_request *request = request_for(SOURCE);
    cupj_add_file(request, "absent.cu");
    assert_int_equal(build(request, NO_DEADLINE), CUPJ_BAD_REQUEST);
    assert_non_null(strstr(cupj_result_message(result), "absent.cu"));
}

TEST(null_stands_for_memory_that_ran_out)
{
    cupj_add_source(NULL, "kernel.cu", SOURCE);
    assert_int_equal(build(NULL, NO_DEADLINE), CUPJ_NO_MEMORY);
    assert_int_equal(cupj_result_status(NULL), CUPJ_NO_MEMORY);
    assert_string_equal(cupj_result_log(NULL), "");
}

TEST(no_daemon_has_a_status_of_its_own)
{
    use_socket("absent.sock");
    assert_int_equal(cupj_compile(client, SOURCE, "sm_90", &result), CUPJ_NO_DAEMON);
    assert_non_null(strstr(cupj_result_message(result), "absent.sock"));
}

TEST(a_deadline_ends_a_build_and_the_client_goes_on)
{
    assert_int_equal(build(request_for("#include <cub/block/block_scan.cuh>"), 10), CUPJ_TIMEOUT);
    assert_true(keeps_getting_its_own(0));
}

TEST(a_daemon_that_answers_no_ping_has_hung)
{
    int listener = use_mute_socket();
    cupj_client_set_patience(client, 50);
    assert_int_equal(build(request_for(SOURCE), NO_DEADLINE), CUPJ_UNAVAILABLE);
    close(listener);
}

static int note_done(void *last_done, size_t done, size_t count __attribute__((unused)))
{
    *(size_t *)last_done = done;
    return 0;
}

TEST(many_builds_each_get_their_own_result_though_one_fails)
{
    cupj_request *requests[MANY];
    cupj_result *results[MANY];
    size_t broken = 3, done = 0;
    for (size_t i = 0; i < MANY; i++)
        requests[i] = i == broken ? request_for("nonsense") : numbered_request(i);
    assert_int_equal(cupj_build_many(client, (const cupj_request *const *)requests, MANY,
                                     NO_DEADLINE, note_done, &done, results),
                     CUPJ_COMPILE_FAILED);
    assert_int_equal(done, MANY);
    for (size_t i = 0; i < MANY; i++) {
        assert_int_equal(is_numbered(results[i], i), i != broken);
        cupj_result_free(results[i]);
        cupj_request_free(requests[i]);
    }
}

static int cancel(void *context __attribute__((unused)), size_t done, size_t count)
{
    return done < count;
}

TEST(the_progress_callback_can_cancel)
{
    int listener = use_mute_socket();
    cupj_request *request = request_for(SOURCE);
    const cupj_request *requests[] = {request};
    assert_int_equal(cupj_build_many(client, requests, 1, NO_DEADLINE, cancel, NULL, &result),
                     CUPJ_CANCELLED);
    cupj_request_free(request);
    close(listener);
}

static void *build_in_thread(void *number)
{
    return keeps_getting_its_own((uintptr_t)number) ? client : NULL;
}

TEST(threads_share_a_client)
{
    pthread_t threads[MANY];
    void *succeeded[MANY];
    for (uintptr_t i = 0; i < MANY; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, build_in_thread, (void *)i), 0);
    for (size_t i = 0; i < MANY; i++)
        pthread_join(threads[i], &succeeded[i]);
    for (size_t i = 0; i < MANY; i++)
        assert_non_null(succeeded[i]);
}

TEST(parent_and_child_both_go_on_after_fork)
{
    assert_true(keeps_getting_its_own(0));
    pid_t child = fork();
    if (child == 0)
        _exit(!keeps_getting_its_own(1));
    assert_true(keeps_getting_its_own(2));
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

TEST(many_builds_keep_one_descriptor_which_closes_on_exec)
{
    assert_true(keeps_getting_its_own(0));
    assert_int_equal(count_descriptors(), descriptors_at_start + 1);
    for (int fd = STDERR_FILENO + 1; fd < 64; fd++)
        assert_true(fcntl(fd, F_GETFD) & FD_CLOEXEC); /* also true of -1, for a closed one */
}

TEST(a_client_does_not_notice_a_restart)
{
    assert_true(keeps_getting_its_own(0));
    puts("please restart the daemon");
    fflush(stdout);
    char answer[32];
    assert_non_null(fgets(answer, sizeof answer, stdin));
    assert_true(keeps_getting_its_own(0));
}

#define WITH_CLIENT(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_CLIENT(one_call_gives_a_cubin_that_outlives_the_client),
        WITH_CLIENT(a_request_carries_headers_options_names_and_architectures),
        WITH_CLIENT(a_failed_compile_has_a_message_a_log_and_no_image),
        WITH_CLIENT(a_failed_call_on_a_request_is_reported_by_the_build),
        WITH_CLIENT(null_stands_for_memory_that_ran_out),
        WITH_CLIENT(no_daemon_has_a_status_of_its_own),
        WITH_CLIENT(a_deadline_ends_a_build_and_the_client_goes_on),
        WITH_CLIENT(a_daemon_that_answers_no_ping_has_hung),
        WITH_CLIENT(many_builds_each_get_their_own_result_though_one_fails),
        WITH_CLIENT(the_progress_callback_can_cancel),
        WITH_CLIENT(threads_share_a_client),
        WITH_CLIENT(parent_and_child_both_go_on_after_fork),
        WITH_CLIENT(many_builds_keep_one_descriptor_which_closes_on_exec),
        WITH_CLIENT(a_client_does_not_notice_a_restart),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
