/* libcupj: builds CUDA code through the node's cupjd. It needs no CUDA itself.
 *
 *     cupj_client *client = cupj_client_new(NULL);
 *     cupj_result *result;
 *     if (cupj_compile(client, source, "sm_90", &result) == CUPJ_OK)
 *         cuModuleLoadData(&module, cupj_image_data(result, 0));
 *     cupj_result_free(result);
 *
 * The library never prints, exits, starts a thread or a process, or touches signals. Any number of
 * threads may use one client at once, and a child may go on using it after fork(). A request may be
 * built by several threads at once, but not changed meanwhile. A result never changes.
 *
 * Every function takes NULL for its client, request or result, so one check, of the build's status,
 * covers a whole sequence of calls. Arguments are copied. */
#ifndef CUPJ_H
#define CUPJ_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif
#ifdef __GNUC__
#pragma GCC visibility push(default)
#endif

typedef struct cupj_client cupj_client;
typedef struct cupj_request cupj_request;
typedef struct cupj_result cupj_result;
typedef struct cupj_record cupj_record;
typedef struct cupj_action cupj_action;

typedef enum cupj_status {
    CUPJ_OK = 0,
    /* The daemon's error codes. */
    CUPJ_BAD_REQUEST = 1,
    CUPJ_TOO_LARGE = 2,
    CUPJ_COMPILE_FAILED = 3,
    CUPJ_LINK_FAILED = 4,
    CUPJ_TIMEOUT = 5, /* the daemon's limit for a job, or the caller's deadline */
    CUPJ_WORKER_DIED = 6,
    CUPJ_BUSY = 7,
    CUPJ_UNAVAILABLE = 8, /* also for a daemon that has hung, or makes no sense */
    CUPJ_DENIED = 9,
    /* The library's own. */
    CUPJ_NO_DAEMON = 100, /* nothing answers on the socket: compile in the process instead */
    CUPJ_NO_MEMORY = 101,
    CUPJ_CANCELLED = 102,
    CUPJ_LOAD_FAILED = 103, /* from cupj_cuda.h: a call to the CUDA driver failed */
    CUPJ_MISS = 104         /* from cupj_action_lookup(): make the outputs, and store them */
} cupj_status;

const char *cupj_version(void);
/* "ok", "compile_failed", "no_daemon" and so on. */
const char *cupj_status_name(cupj_status status);

/* Clients */

/* With `socket` NULL, the client uses $CUPJ_SOCKET, else the system's socket, else the user's
 * private one. It connects when first needed, and again after the daemon restarts. If
 * $CUPJ_TENANT_FILE names a file, the secret in that owns the client's results. NULL if out of
 * memory. */
cupj_client *cupj_client_new(const char *socket);
void cupj_client_free(cupj_client *client);
/* A daemon that answers no ping for this long has hung. The default is 30000; 0 is for ever. */
void cupj_client_set_patience(cupj_client *client, int milliseconds);
/* Once the daemon has hung, calls fail at once for this long. The default is 0. Under `cupj-client
 * run`, a hang counts for all of the job's clients with the same socket and patience. */
void cupj_client_set_backoff(cupj_client *client, int milliseconds);
/* Writes the path of the socket that last answered, or else of the first that would be tried. Like
 * snprintf(), returns the length that the whole path has. */
size_t cupj_client_socket(const cupj_client *client, char *path, size_t size);
/* Likewise, for the user's private socket. Its folder need not exist. */
size_t cupj_private_socket(char *path, size_t size);

/* Requests. A call that fails is remembered, and the build reports it. */

cupj_request *cupj_request_new(void);
cupj_request *cupj_request_copy(const cupj_request *request);
void cupj_request_free(cupj_request *request);

/* `name` may be NULL. So may `type`, which is then told from the content: "cuda", "ptx", "cubin",
 * "ltoir", "fatbin", "object" or "library". */
void cupj_add_input(cupj_request *request, const char *type, const char *name, const void *data,
                    size_t size);
void cupj_add_source(cupj_request *request, const char *name, const char *text);
void cupj_add_file(cupj_request *request, const char *path);

/* These three apply to the input added last. Before the first input, they apply to every CUDA
 * source among those that follow; a name expression then goes to those that mention its name, if
 * any does. */
void cupj_add_option(cupj_request *request, const char *nvrtc_option);
void cupj_add_header(cupj_request *request, const char *name, const char *text);
void cupj_add_name(cupj_request *request, const char *expression);

/* "sm_90", or several with commas between. With none, the daemon builds for its node's GPUs. */
void cupj_add_arch(cupj_request *request, const char *arch);
/* Sets "emit", "linker", "toolkit", "device", "cwd", "tmp" or "utc_offset"; or, to "true" or
 * "false", "verify", "exact", "dependencies" or "files". "cwd" is the current
 * folder at the time of the build, unless set; "files" is true. "native" is the architecture to use
 * in place of the node's GPUs. The last value of each holds. */
void cupj_set(cupj_request *request, const char *field, const char *value);
/* What was last set, or "". "nvrtc" is a field too, and is never sent: it tells a reader of the
 * record file where the library of that "toolkit" lay. */
const char *cupj_get(const cupj_request *request, const char *field);
/* Replaces the request's architectures, those in its options too. */
void cupj_retarget(cupj_request *request, const char *arch);
/* A typed JIT option: ("max_registers", "32"), ("lto", "true"), ("kernels_used", "a,b"). */
void cupj_set_jit(cupj_request *request, const char *option, const char *value);
/* The name of the JIT option at `index` and a line about it, or NULL past the last. */
const char *cupj_jit_name(size_t index);
const char *cupj_jit_help(size_t index);

/* Building. `timeout_ms` is for the whole call, and negative for none. A call that gives up cancels
 * its builds. Each sets `*result`, on failure too, and the caller frees it. */

cupj_status cupj_build(cupj_client *client, const cupj_request *request, int timeout_ms,
                       cupj_result **result);
/* One source to a cubin. `arch` may be NULL. */
cupj_status cupj_compile(cupj_client *client, const char *source, const char *arch,
                         cupj_result **result);

/* Called on the calling thread after each result, and about ten times a second in between. Returns
 * nonzero to cancel what is left. */
typedef int cupj_progress(void *context, size_t done, size_t count);

/* Pipelines `count` builds, which the daemon runs in parallel. Sets each of `results`, and returns
 * the status of the first that failed. `progress` may be NULL. */
cupj_status cupj_build_many(cupj_client *client, const cupj_request *const *requests, size_t count,
                            int timeout_ms, cupj_progress *progress, void *context,
                            cupj_result **results);

/* Any other op of the protocol; read the reply with cupj_result_json(). `field` may be NULL.
 * Otherwise the request has it, with `size` bytes at `value` as a blob, or as true if `value` is
 * NULL. */
cupj_status cupj_call(cupj_client *client, const char *op, const char *field, const void *value,
                      size_t size, int timeout_ms, cupj_result **result);

/* Makes sure that the daemon has one very build of NVRTC, which this client's exact builds can then
 * name as their "toolkit". `library` is its absolute path, and its libnvrtc-builtins lies beside
 * it. If the daemon lacks those very bytes, a private one opens the files, and any other is sent
 * them. CUPJ_DENIED means that this daemon will not, and a private one may. Each step gives
 * CUPJ_TIMEOUT after 20 times the client's patience. A daemon loses such a library when it
 * restarts, so call this again when a build gives CUPJ_UNAVAILABLE. */
cupj_status cupj_provide_nvrtc(cupj_client *client, const char *build_id, const char *library,
                               cupj_result **result);
/* The same, for a process that has loaded the builtins at `builtins`. If it has two libraries with
 * one build id, each build sets "nvrtc" to the `library` that it means. */
cupj_status cupj_provide_nvrtc_files(cupj_client *client, const char *build_id, const char *library,
                                     const char *builtins, cupj_result **result);

/* Results. What these return lives as long as the result. A missing text is "", and a missing
 * number is 0. A NULL result means that memory ran out. */

/* A result for a failure of the caller's own, as cupj_cuda.h makes. */
cupj_result *cupj_result_failure(cupj_status status, const char *message);
void cupj_result_free(cupj_result *result);
cupj_status cupj_result_status(const cupj_result *result);
/* Nonzero if the daemon sent it, and 0 for a failure that the library found, such as a hang. */
int cupj_result_is_reply(const cupj_result *result);
const char *cupj_result_message(const cupj_result *result);
const char *cupj_result_hint(const cupj_result *result);
const char *cupj_result_log(const cupj_result *result);
/* "miss", "joined", "memory", "disk", "seed" or "remote". */
const char *cupj_result_cache(const cupj_result *result);
/* Why a compile parsed large headers that a precompiled header could have spared it; or "". */
const char *cupj_result_no_pch(const cupj_result *result);
/* What the original compiles and links took; a hit repeats these. */
double cupj_result_wall_ms(const cupj_result *result);
double cupj_result_cpu_ms(const cupj_result *result);
/* NULL if the request had no such name expression. */
const char *cupj_result_lowered_name(const cupj_result *result, const char *expression);
/* For a build with "dependencies" set: the paths of the files that its compiles read through this
 * client, one after the other, each ended by a NUL. NULL if the reply has no such list. */
const char *cupj_result_dependencies(const cupj_result *result, size_t *size);
/* The reply as one line of JSON. An image's data shows as {"bytes":N}. */
const char *cupj_result_json(const cupj_result *result);
/* For an "exact" build: NVRTC's status, or -1 if it did not run to an end; and its log's own bytes.
 */
int cupj_result_nvrtc_status(const cupj_result *result);
const char *cupj_result_raw_log(const cupj_result *result, size_t *size);
/* Its output of that type, such as "ptx", even if that is empty. NULL if NVRTC gave none. */
const void *cupj_result_output(const cupj_result *result, const char *name, size_t *size);

size_t cupj_image_count(const cupj_result *result);
/* Aligned for the driver, and followed by a NUL, so that PTX is a C string. NULL past the last. */
const void *cupj_image_data(const cupj_result *result, size_t image);
size_t cupj_image_size(const cupj_result *result, size_t image);
const char *cupj_image_arch(const cupj_result *result, size_t image);
const char *cupj_image_type(const cupj_result *result, size_t image);

size_t cupj_kernel_count(const cupj_result *result, size_t image);
const char *cupj_kernel_name(const cupj_result *result, size_t image, size_t kernel);
/* "registers", "shared_bytes", "local_bytes" or "constant_bytes"; after "verify" these are the
 * driver's figures, and there is "max_threads_per_block" too. -1 if the figure is not known. */
long cupj_kernel_figure(const cupj_result *result, size_t image, size_t kernel, const char *figure);

/* Actions. An action is work that the caller does by itself, such as a compile by its own JIT. The
 * daemon keeps its outputs, and lets one process of the tenant's make them while the others wait.
 *
 *     cupj_action *action = cupj_action_new(client, "myjit", "saxpy");
 *     cupj_action_add_key(action, source, strlen(source));
 *     if (cupj_action_lookup(action, -1) == CUPJ_OK) {
 *         load(cupj_action_output(action, "code", &size));
 *     } else {
 *         code = compile(source, &size);
 *         cupj_action_add_output(action, "code", code, size);
 *         cupj_action_store(action);
 *     }
 *     cupj_action_free(action);
 *
 * One thread at a time may use an action, and its client must outlive it. */

/* `kind` is 1 to 31 letters, digits, '_', '-' or '.', and not "state". It is part of the key, and
 * figures are counted by it. `name` is only for the daemon's log, and may be NULL. NULL if out of
 * memory. */
cupj_action *cupj_action_new(cupj_client *client, const char *kind, const char *name);
/* If the caller was to make the outputs and has not stored them, one of those who wait takes over.
 */
void cupj_action_free(cupj_action *action);

/* These three come before the look-up. */
/* The key is all of its parts, in order. They must cover all that can change the outputs. */
void cupj_action_add_key(cupj_action *action, const void *data, size_t size);
/* A key has up to eight variants, each with its own conditions. One is used only if `test` returns
 * nonzero for each of those. It is called during the look-up, on the calling thread. */
typedef int cupj_test(void *context, const char *condition);
void cupj_action_set_test(cupj_action *action, cupj_test *test, void *context);
/* How long others wait for the caller after a miss or a renewal. The default is 60000. With 0,
 * nobody waits for the caller and it waits for nobody, as work needs that itself waits for others.
 */
void cupj_action_set_lease(cupj_action *action, int milliseconds);

/* CUPJ_OK if the outputs were stored, or another process has made them meanwhile. With CUPJ_MISS,
 * others now wait for the caller. After any other status, the caller can go on as after a miss,
 * though nothing will be stored. An action is looked up once. */
cupj_status cupj_action_lookup(cupj_action *action, int timeout_ms);

/* After CUPJ_OK. An output is aligned as malloc()'s are, is followed by a NUL, and lives as long as
 * the action. NULL if there is none of that name, or past the last. `size` may be NULL. */
const void *cupj_action_output(const cupj_action *action, const char *name, size_t *size);
const char *cupj_action_output_name(const cupj_action *action, size_t index);
/* The outputs are of no use. Go on as after a miss: what is stored replaces them. */
void cupj_action_reject(cupj_action *action);

/* After a miss. A name is any text in UTF-8. A call that fails is remembered, and storing reports
 * it. */
void cupj_action_add_output(cupj_action *action, const char *name, const void *data, size_t size);
void cupj_action_add_condition(cupj_action *action, const char *condition);
/* Starts the lease anew. It does not wait. */
void cupj_action_renew(cupj_action *action);
/* CUPJ_TOO_LARGE if no cache has room for the outputs. */
cupj_status cupj_action_store(cupj_action *action);
/* Nothing will be stored, as after a compile error. All who wait are told at once to do the work
 * themselves. After a hit, it only tells the summary that the outputs were not used. */
void cupj_action_abandon(cupj_action *action, const char *reason);

/* Where the outputs came from, as cupj_result_cache() says it; "miss" unless they were found. */
const char *cupj_action_cache(const cupj_action *action);
/* Why the action was neither served nor stored, or "". */
const char *cupj_action_message(const cupj_action *action);

/* Record files. A client that is made while $CUPJ_RECORD is set adds its builds to the file of that
 * name. In a name, %h is the host. */

/* Makes the file if it is not there, and checks that builds can be added. It reads nothing. */
cupj_record *cupj_record_create(const char *path);
cupj_record *cupj_record_open(const char *path);
void cupj_record_free(cupj_record *record);
/* Why one of the first two failed, or "". */
const char *cupj_record_problem(const cupj_record *record);
/* The next build, which the caller frees; NULL at the end. */
cupj_request *cupj_record_next(cupj_record *record);
/* How many cut or damaged entries have been passed over so far. */
size_t cupj_record_damaged(const cupj_record *record);

#ifdef __GNUC__
#pragma GCC visibility pop
#endif
#ifdef __cplusplus
}
#endif

#endif
