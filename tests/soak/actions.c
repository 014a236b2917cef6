#include "tests/soak/actions.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/soak/daemon.h"

#define PTX_HEAD ".version 8.0\n.target sm_90\n.address_size 64\n"

enum {
    KERNELS = 200,    /* more than the memory tier holds, and fewer than the disk does */
    HOT_KERNELS = 50, /* these get nine requests in ten */
    HEADERS = 8,
    LINKS = 8,
    MISTAKES = 4,
    BATCH = 8,
    PADDING_BYTES = 10000, /* makes a new kernel large enough to push others off the disk */
    TIMEOUT_MS = 120000,
    MARK = 1000000000 /* is added to a kernel's constant, so that nothing else looks like it */
};

/* A build sees an edition from `finished` as it began to `begun` as it ended. */
static struct header {
    atomic_uint begun, finished;
} headers[HEADERS];

static atomic_uint next_new_kernel = KERNELS;

/* A short text, by value. */
struct text {
    char data[512];
};

static struct text PRINTF_LIKE(1, 2) text(const char *format, ...)
{
    struct text text;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text.data, sizeof text.data, format, arguments);
    va_end(arguments);
    return text;
}

static unsigned pick(struct client *client, unsigned count)
{
    return (unsigned)rand_r(&client->random) % count;
}

static void expect(bool holds, const cupj_result *result, const char *what, unsigned number)
{
    if (!holds)
        fail("a wrong reply for %s %u: %s", what, number, cupj_result_json(result));
}

static cupj_request *source_request(struct text source)
{
    cupj_request *request = cupj_request_new();
    cupj_add_source(request, "soak.cu", source.data);
    cupj_add_arch(request, "sm_90");
    cupj_set(request, "emit", "ptx");
    return request;
}

/* Takes the request. */
static cupj_result *build(struct client *client, cupj_request *request, int timeout_ms)
{
    cupj_result *result;
    cupj_build(client->cupj, request, timeout_ms, &result);
    cupj_request_free(request);
    return result;
}

static bool has_kernel(const cupj_result *result, const char *family, unsigned number)
{
    return cupj_result_status(result) == CUPJ_OK && cupj_kernel_count(result, 0) == 1 &&
           strcmp(cupj_kernel_name(result, 0, 0), text("%s_%u", family, number).data) == 0;
}

static bool has_constant(const cupj_result *result, unsigned number)
{
    return strstr(cupj_image_data(result, 0), text(" %u;", MARK + number).data);
}

/* Kernels */

static cupj_request *kernel_request(unsigned number)
{
    return source_request(text("__device__ char padding[%u] = {%s};\n"
                               "extern \"C\" __global__ void plain_%u(int *p) { *p = %u; }",
                               number < KERNELS ? 1 : PADDING_BYTES,
                               number < KERNELS ? "" : "PADDING", number, MARK + number));
}

static cupj_request *new_kernel_request(unsigned number)
{
    struct buffer padding = {0};
    buffer_add_text(&padding, "-DPADDING=");
    for (size_t i = 0; i < PADDING_BYTES; i++)
        buffer_add_text(&padding, "99,");
    cupj_request *request = kernel_request(number);
    cupj_add_option(request, buffer_text(&padding));
    buffer_free(&padding);
    return request;
}

static unsigned pick_kernel(struct client *client)
{
    return pick(client, pick(client, 10) ? HOT_KERNELS : KERNELS);
}

/* Takes the result, which may have the status `excuse` in place of the kernel. */
static void check_kernel(cupj_result *result, unsigned number, cupj_status excuse)
{
    if (excuse == CUPJ_OK || cupj_result_status(result) != excuse)
        expect(has_kernel(result, "plain", number) && has_constant(result, number), result,
               "kernel", number);
    cupj_result_free(result);
}

static void build_known(struct client *client)
{
    unsigned number = pick_kernel(client);
    check_kernel(build(client, kernel_request(number), TIMEOUT_MS), number, CUPJ_OK);
}

static void build_new(struct client *client)
{
    unsigned number = next_new_kernel++;
    check_kernel(build(client, new_kernel_request(number), TIMEOUT_MS), number, CUPJ_OK);
}

static void abandon_new(struct client *client)
{
    unsigned number = next_new_kernel++;
    int timeout_ms = 1 + (int)pick(client, 20);
    check_kernel(build(client, new_kernel_request(number), timeout_ms), number, CUPJ_TIMEOUT);
}

static void run_batch(struct client *client, cupj_progress *progress, cupj_status excuse)
{
    unsigned numbers[BATCH];
    cupj_request *requests[BATCH];
    cupj_result *results[BATCH];
    for (size_t i = 0; i < BATCH; i++) {
        numbers[i] = pick_kernel(client);
        requests[i] = kernel_request(numbers[i]);
    }
    cupj_build_many(client->cupj, (const cupj_request *const *)requests, BATCH, TIMEOUT_MS,
                    progress, NULL, results);
    for (size_t i = 0; i < BATCH; i++) {
        check_kernel(results[i], numbers[i], excuse);
        cupj_request_free(requests[i]);
    }
}

static void build_batch(struct client *client)
{
    run_batch(client, NULL, CUPJ_OK);
}

static int is_half_done(void *context, size_t done, size_t count)
{
    (void)context;
    return done >= count / 2;
}

static void cancel_batch(struct client *client)
{
    run_batch(client, is_half_done, CUPJ_CANCELLED);
}

/* Served headers */

static void write_header(unsigned number)
{
    static pthread_mutex_t editing = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&editing);
    unsigned edition = ++headers[number].begun;
    FILE *draft = fopen("draft", "we");
    if (!draft)
        fail("cannot write a header: %s", strerror(errno));
    fprintf(draft, "#define VALUE %u\n", MARK + edition * HEADERS + number);
    if (fclose(draft) != 0 || rename("draft", text("%u.h", number).data) != 0)
        fail("cannot write a header: %s", strerror(errno));
    headers[number].finished = edition;
    pthread_mutex_unlock(&editing);
}

static void edit_header(struct client *client)
{
    write_header(pick(client, HEADERS));
}

static void build_with_header(struct client *client)
{
    unsigned number = pick(client, HEADERS), edition = headers[number].finished;
    cupj_request *request =
        source_request(text("#include \"%u.h\"\n"
                            "extern \"C\" __global__ void served_%u(int *p) { *p = VALUE; }",
                            number, number));
    cupj_result *result = build(client, request, TIMEOUT_MS);
    expect(has_kernel(result, "served", number), result, "header", number);
    while (!has_constant(result, edition * HEADERS + number))
        expect(++edition <= headers[number].begun, result, "the content of header", number);
    cupj_result_free(result);
}

/* Links, failures and the rest */

static void add_ptx(cupj_request *request, struct text body)
{
    struct text ptx = text(PTX_HEAD "%s\n", body.data);
    cupj_add_input(request, "ptx", NULL, ptx.data, strlen(ptx.data));
}

static void link_ptx(struct client *client)
{
    unsigned number = pick(client, LINKS), constant = MARK + number;
    cupj_request *request = cupj_request_new();
    cupj_add_arch(request, "sm_90");
    add_ptx(request, text(".extern .global .u32 value;\n"
                          ".visible .entry linked_%u() { red.global.add.u32 [value], 1; ret; }",
                          number));
    add_ptx(request, text(".visible .global .u32 value = %u;", constant));
    cupj_result *result = build(client, request, TIMEOUT_MS);
    expect(has_kernel(result, "linked", number) &&
               memmem(cupj_image_data(result, 0), cupj_image_size(result, 0), &constant,
                      sizeof constant),
           result, "link", number);
    cupj_result_free(result);
}

/* Takes the request, which must fail with a message that names mistake `number`. */
static void check_mistake(struct client *client, cupj_request *request, cupj_status status,
                          unsigned number)
{
    cupj_result *result = build(client, request, TIMEOUT_MS);
    expect(cupj_result_status(result) == status &&
               strstr(cupj_result_message(result), text("mistake_%u_", number).data),
           result, "mistake", number);
    cupj_result_free(result);
}

static void build_wrong_source(struct client *client)
{
    unsigned number = pick(client, MISTAKES);
    cupj_request *request = source_request(text("__global__ void k() { mistake_%u_; }", number));
    check_mistake(client, request, CUPJ_COMPILE_FAILED, number);
}

static void send_bad_request(struct client *client)
{
    unsigned number = pick(client, MARK);
    cupj_request *request = kernel_request(0);
    cupj_add_arch(request, text("mistake_%u_", number).data);
    check_mistake(client, request, CUPJ_BAD_REQUEST, number);
}

static void read_stats(struct client *client)
{
    cupj_result *result;
    cupj_status status = cupj_call(client->cupj, "stats", NULL, NULL, 0, TIMEOUT_MS, &result);
    expect(status == CUPJ_OK && strstr(cupj_result_json(result), "\"uptime_seconds\""), result,
           "stats", 0);
    cupj_result_free(result);
}

static void reconnect(struct client *client)
{
    cupj_client_free(client->cupj);
    client->cupj = cupj_client_new(DAEMON_SOCKET);
    build_known(client);
}

/* Programs */

/* The real ptxas under `run`. Each thread has files of its own, in a name that cupj ignores. */
static void run_ptxas(unsigned number)
{
    struct text input = text("%d.ptx", gettid()), output = text("%d.cubin", gettid());
    FILE *file = fopen(input.data, "we");
    if (!file || fprintf(file, PTX_HEAD ".visible .entry run_%u_() { ret; }\n", number) < 0 ||
        fclose(file) != 0)
        fail("cannot write %s: %s", input.data, strerror(errno));
    const char *words[] = {"cupj-client", "--socket", DAEMON_SOCKET, "run",       "--", "ptxas",
                           "-arch=sm_90", input.data, "-o",          output.data, NULL};
    daemon_run_client(words);
    struct buffer cubin = {0};
    int fd = open(output.data, O_RDONLY | O_CLOEXEC);
    if (!buffer_read(&cubin, fd, SIZE_MAX) ||
        !bytes_contain(buffer_bytes(&cubin), text(".text.run_%u_", number).data))
        fail("a wrong cubin for program %u", number);
    buffer_free(&cubin);
    close(fd);
    unlink(input.data);
    unlink(output.data);
}

static void run_known_program(struct client *client)
{
    run_ptxas(pick_kernel(client));
}

static void run_new_program(struct client *client)
{
    (void)client;
    run_ptxas(next_new_kernel++);
}

/* The first row takes what the others leave of a million. */
static const struct action {
    void (*take)(struct client *client);
    size_t requests;
    unsigned per_million;
} actions[] = {
    {.take = build_known, .requests = 1},
    {build_with_header, 1, 150000},
    {link_ptx, 1, 80000},
    {build_batch, BATCH, 30000},
    {build_wrong_source, 1, 30000},
    {send_bad_request, 1, 20000},
    {reconnect, 1, 20000},
    {read_stats, 1, 10000},
    {run_known_program, 1, 10000},
    {run_new_program, 1, 1000},
    {cancel_batch, BATCH, 2000},
    {build_new, 1, 120},
    {edit_header, 0, 100},
    {abandon_new, 1, 60},
};

void actions_prepare(void)
{
    for (unsigned number = 0; number < HEADERS; number++)
        write_header(number);
}

size_t actions_take(struct client *client)
{
    const struct action *action = &actions[COUNT(actions) - 1];
    for (unsigned draw = pick(client, 1000000); action > actions && draw >= action->per_million;
         action--)
        draw -= action->per_million;
    action->take(client);
    return action->requests;
}
