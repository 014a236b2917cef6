#include "client/preload/tools/trace/held/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/base/clock.h"
#include "client/preload/tools/trace/held/bounds.h"
#include "client/preload/tools/trace/held/pages.h"
#include "client/preload/tools/trace/process.h"
#include "util/descriptors.h"

#define LISTENER SLOT_COUNT

static struct {
    struct plan *plan; /* NULL in any other process */
    struct notes *notes;
    struct tally *tally;
    long idle_s;
    uint64_t flaw_key;
    bool is_on_terminal; /* so the runs' messages would have colours */
    struct checksum opening;
    struct buffer open_files; /* descriptors, of type int */
    struct lodging lodging;
    struct {
        pid_t pid; /* or 0 */
        int socket;
    } spare;

    /* In a fork. */
    bool is_fork;
    int connection;
    struct held_request request;
    struct held_answer answer;
    off_t printed; /* by the opening */
} held;

/* The hooks are to let this file's own calls through. */
static _Thread_local bool is_inside;

static void enter(void)
{
    is_inside = true;
    process_enter();
}

static void leave(void)
{
    process_leave();
    is_inside = false;
}

const struct plan *held_plan(void)
{
    return is_inside ? NULL : held.plan;
}

const char *held_source(void)
{
    return held.is_fork ? held.request.source : NULL;
}

void held_note_written(enum slot slot)
{
    held.answer.written |= 1U << slot;
}

void held_remove_scratch(void)
{
    enter();
    temporary_remove_all(held.notes);
    leave();
}

static void send_answer(int connection, const struct held_answer *answer)
{
    send(connection, answer, sizeof *answer, MSG_NOSIGNAL | MSG_DONTWAIT);
}

/* Before the first fork, all that wait get the answer. */
static _Noreturn void end(void)
{
    if (held.is_fork)
        send_answer(held.connection, &held.answer);
    else
        temporary_remove_all(held.notes);
    for (int fd; !held.is_fork && (fd = accept(LISTENER, NULL, NULL)) >= 0; close(fd)) {
        recv(fd, &held.request, sizeof held.request, MSG_DONTWAIT); /* or it would see a reset */
        if (bounds_peer(fd))
            send_answer(fd, &held.answer);
    }
    _Exit(EXIT_SUCCESS);
}

/* A flaw in the opening would show again each time. */
_Noreturn void held_give_up(const char *format, ...)
{
    enter();
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(held.answer.failure, sizeof held.answer.failure, format, arguments);
    va_end(arguments);
    if (!held.is_fork)
        tally_see(held.tally, held.flaw_key);
    end();
}

static void check_notes(void)
{
    if (held.notes->refusing)
        held_give_up("%s", held.notes->refusal);
}

static off_t size_of(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 ? status.st_size : -1;
}

static bool move_descriptor(int fd, int to)
{
    return fd == to || (fd >= 0 && dup2(fd, to) == to && close(fd) == 0);
}

/* A fork. */

/* What the opening has printed comes first. */
static bool take_slot(pid_t peer, enum slot slot)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", peer, held.request.fds[slot]);
    int fd = open(path, slot == SLOT_FOLDER ? O_PATH : O_RDWR);
    off_t done = 0, size = slot <= SLOT_STDERR ? size_of((int)slot) : 0;
    while (done < size && sendfile(fd, (int)slot, &done, (size_t)(size - done)) > 0)
        ;
    return done == size && move_descriptor(fd, (int)slot);
}

static bool take_variables(pid_t peer)
{
    static struct buffer text, list;
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/environ", peer);
    bool is_read = buffer_read_file(&text, path, LIMIT_FILE_BYTES);
    struct bytes rest = buffer_bytes(&text);
    const void *variable;
    do {
        variable = bytes_take_string(&rest);
        buffer_add(&list, &variable, sizeof variable);
    } while (variable);
    if (is_read && !list.failed)
        environ = (char **)(void *)list.data;
    return is_read && !list.failed;
}

/* Otherwise all forks would share each file's offset. */
static bool open_files_again(void)
{
    for (struct reader fds = {buffer_bytes(&held.open_files), false}; fds.left.size;) {
        char path[64];
        int old;
        reader_copy(&fds, &old, sizeof old);
        snprintf(path, sizeof path, OWN_DESCRIPTORS "%d", old);
        int fd = open(path, O_RDONLY);
        if (lseek(fd, lseek(old, 0, SEEK_CUR), SEEK_SET) < 0 || !move_descriptor(fd, old))
            return false;
    }
    return true;
}

static bool take_over(pid_t peer)
{
    char cwd[64];
    snprintf(cwd, sizeof cwd, "/proc/%d/cwd", peer);
    bool has_all = chdir(cwd) == 0 && take_variables(peer) && open_files_again();
    for (enum slot slot = SLOT_STDOUT; slot < SLOT_COUNT && has_all; slot++)
        has_all = held.request.fds[slot] < 0 || take_slot(peer, slot);
    sched_setaffinity(0, sizeof held.request.cores, &held.request.cores);
    held.plan->rest.size = 0;
    return has_all && buffer_read(&held.plan->rest, SLOT_INPUT, LIMIT_RESULT_BYTES);
}

static void take_run(int connection)
{
    held.connection = connection;
    pid_t peer = bounds_peer(connection);
    if (!peer || recv(connection, &held.request, sizeof held.request, 0) != sizeof held.request)
        _Exit(EXIT_FAILURE);
    /* Nothing more comes but the run's hang-up, at which the kernel kills this process. */
    fcntl(connection, F_SETOWN, bounds_own_pid());
    fcntl(connection, F_SETSIG, SIGKILL);
    fcntl(connection, F_SETFL, O_ASYNC);
    if (!take_over(peer))
        held_give_up("cannot hand the run over: %m");
    held.printed = size_of(SLOT_STDERR);
    const struct note *changed = notes_first_changed(held.notes);
    if (changed || !checksum_equal(held.opening, held.request.opening)) {
        lodging_leave(&held.lodging);
        held.answer.is_outdated = true;
        const char *name = changed ? changed->name : "a header";
        held_give_up("%s has changed",
                     text_starts_with(name, OWN_FOLDER) ? name + strlen(OWN_FOLDER) : name);
    }
}

/* gcc knows a folder by its name, and remembers whether it was a system header's when it first
 * searched there. So the source's must not have been reached under both the true name and the
 * made-up one. */
static bool has_both_names(void)
{
    const char *source = held.request.source;
    size_t size = (size_t)(basename(source) - source);
    bool is_searched = false, has_made_up = false, has_beside = false, has_below = false;
    for (size_t i = 0; i < held.notes->count; i++) {
        const struct note *note = notes_at(held.notes, i);
        if (!note || note->probe != PROBE_FILE || !note->is_included)
            continue;
        bool is_found = note->stamp.kind == STAMP_FILE;
        if (text_starts_with(note->name, OWN_FOLDER)) {
            is_searched = true;
            has_made_up |= is_found;
        } else if (is_found && strncmp(note->name, source, size) == 0 && note->name[size] != '/') {
            has_below = true;
            has_beside |= !strchr(note->name + size, '/');
        }
    }
    return (is_searched && has_beside) || (has_made_up && has_below);
}

static void hand_notes_over(void)
{
    struct notes *notes = notes_map(SLOT_NOTES);
    if (!notes)
        held_give_up("cannot reach the run's notes");
    const char *source = held.request.source;
    notes->compares_times |= held.notes->compares_times;
    for (size_t i = 0; i < held.notes->count; i++) {
        const struct note *note = notes_at(held.notes, i);
        char name[2 * PATH_MAX];
        if (!note || note->probe == PROBE_OWN)
            continue;
        bool is_beside = text_starts_with(note->name, OWN_FOLDER);
        snprintf(name, sizeof name, "%.*s%s", is_beside ? (int)(basename(source) - source) : 0,
                 source, note->name + (is_beside ? strlen(OWN_FOLDER) : 0));
        if (strstr(name, held.plan->mark))
            held_give_up("it asks about %s", name);
        notes_adopt(notes, note, name);
    }
}

/* A message from the preprocessor may come from the made-up source's time, or fail to quote it. */
static void finish(int status, void *context)
{
    (void)context;
    process_end(true);
    enter();
    check_notes();
    if (status != EXIT_SUCCESS)
        snprintf(held.answer.failure, sizeof held.answer.failure, "it failed");
    else if (!held.is_fork)
        held_give_up("it does not stop after the opening");
    else if (held.plan->preprocesses && size_of(SLOT_STDERR) != held.printed)
        held_give_up("the preprocessor has a message about what follows the opening");
    else if (has_both_names())
        held_give_up("an option leads into the source's folder too");
    else
        hand_notes_over();
    held.answer.rest_ms = clock_process_ms();
    end();
}

/* Standing still. */

/* The program's own, such as a header that __has_include has found and that is yet to be read. */
static bool list_open_files(void)
{
    DIR *folder = opendir(OWN_DESCRIPTORS);
    bool are_inputs = folder;
    for (struct dirent *entry; are_inputs && (entry = readdir(folder));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        struct stat status;
        if (fd <= LISTENER || fd == dirfd(folder))
            continue;
        are_inputs = (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY && fstat(fd, &status) == 0 &&
                     S_ISREG(status.st_mode);
        buffer_add(&held.open_files, &fd, sizeof fd);
    }
    if (folder)
        closedir(folder);
    return are_inputs && !held.open_files.failed;
}

/* Forks would lack other threads. */
static void check_can_fork(void)
{
    struct stat threads;
    check_notes();
    if (stat("/proc/self/task", &threads) != 0 || threads.st_nlink > 2 + 1 || !list_open_files())
        held_give_up("it has another thread, or an output open");
    fflush(stderr);
    if (held.is_on_terminal && size_of(SLOT_STDERR) != 0)
        held_give_up("its headers print to a terminal");
}

static pid_t make_fork(void)
{
    pid_t pid = fork();
    if (pid != 0)
        return pid;
    held.is_fork = true;
    pages_keep_small(false);
    signal(SIGCHLD, SIG_DFL);
    close(LISTENER);
    close(held.lodging.job_fd);
    if (held.spare.pid)
        close(held.spare.socket);
    return 0;
}

/* A front end ends by walking over all that it has read, and writes to most pages of it. Those
 * faults would take a sixth of the time that is left. So one fork is made ahead, and copies the
 * pages while it waits for its run. Returns that run's connection in the spare, and otherwise -1.
 */
static int make_spare(void)
{
    int ends[2], connection = -1;
    pid_t parent = bounds_own_pid();
    if (!held.lodging.has_room_for_spare || waitpid(-1, NULL, WNOHANG) == 0 ||
        socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) != 0)
        return -1;
    if (held.spare.pid)
        close(held.spare.socket); /* that one was killed */
    held.spare.socket = ends[0];
    held.spare.pid = -1; /* so that it closes this end */
    held.spare.pid = make_fork();
    if (held.spare.pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        pages_copy_heap();
        if (getppid() != parent || descriptor_receive(ends[1], &(char){0}, 1, &connection) != 1 ||
            connection < 0)
            _Exit(EXIT_SUCCESS);
        prctl(PR_SET_PDEATHSIG, 0);
    }
    close(ends[1]);
    return connection;
}

/* Returns 0 in a new fork. */
static pid_t hand_to_fork(int connection)
{
    pid_t spare = held.spare.pid;
    bool is_handed = spare > 0 && descriptor_send(held.spare.socket, "", 1, connection);
    if (spare)
        close(held.spare.socket);
    held.spare.pid = 0;
    return is_handed ? spare : make_fork();
}

/* Returns only in forks, with a run's connection. */
static int await_run(void)
{
    for (unsigned runs = 0;;) {
        int connection = accept(LISTENER, NULL, NULL);
        if (connection < 0 && errno != EAGAIN)
            lodging_leave(&held.lodging);
        else if (connection < 0 && (connection = make_spare()) >= 0)
            return connection;
        if (connection < 0 && !lodging_wait(&held.lodging, LISTENER))
            _Exit(EXIT_SUCCESS);
        pid_t pid = connection >= 0 && bounds_peer(connection) ? hand_to_fork(connection) : -1;
        if (pid == 0)
            return connection;
        if (pid > 0)
            send_answer(connection, &(struct held_answer){.fork = pid, .runs = runs++});
        close(connection);
    }
}

void held_stand_still(void)
{
    enter();
    check_can_fork();
    held.answer.opening_ms = clock_process_ms();
    held.opening = checksum_of(buffer_bytes(&held.plan->opening));
    /* It keeps no folder in use. */
    (void)!chdir("/");
    dup2(STDIN_FILENO, SLOT_FOLDER);
    prctl(PR_SET_PDEATHSIG, 0);
    signal(SIGCHLD, SIG_IGN);
    if (!lodging_enter(&held.lodging, held.tally, held.idle_s, !held.plan->preprocesses))
        tally_see(held.tally, held.flaw_key);
    take_run(await_run());
    leave();
}

/* The start. */

/* The preprocessor's source: the opening, and blanks for the rest. As a header of its own, the rest
 * would get another
 * __INCLUDE_LEVEL__, and other answers to #pragma once and #include_next. The file is older than
 * any other, so that `#pragma GCC dependency` has a message. */
static bool write_source(void)
{
    struct buffer text = {0};
    buffer_add_bytes(&text, buffer_bytes(&held.plan->opening));
    buffer_printf(&text, "%*s\n", (int)MOST_REST_BYTES, "");
    bool is_written = !text.failed && bytes_write(SLOT_INPUT, buffer_bytes(&text));
    buffer_free(&text);
    return is_written && futimens(SLOT_INPUT, (struct timespec[]){{0}, {INT32_MIN, 0}}) == 0;
}

static bool listen_at(const struct sockaddr_un *address)
{
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0);
    return bind(fd, (const struct sockaddr *)address, sizeof *address) == 0 &&
           listen(fd, SOMAXCONN) == 0 && move_descriptor(fd, LISTENER);
}

/* This closes all that the job has open, such as its pipes and its locks. */
static bool fill_slots(void)
{
    descriptors_close_above(LISTENER);
    bool is_filled = move_descriptor(open("/dev/null", O_RDONLY), STDIN_FILENO);
    for (int slot = SLOT_STDOUT; slot < SLOT_COUNT && is_filled; slot++)
        is_filled = move_descriptor(
            slot == SLOT_FOLDER ? plan_open_folder(held.plan) : memfd_create("cupj-held", 0), slot);
    return is_filled;
}

/* If memory runs out, the kernel is to kill this process rather than the job. */
static void be_expendable(void)
{
    int fd = open("/proc/self/oom_score_adj", O_WRONLY);
    bytes_write(fd, bytes_of("1000"));
    close(fd);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
}

static void become_held(struct plan *plan, const struct notes *notes,
                        const struct sockaddr_un *address, pid_t parent)
{
    is_inside = true;
    held.plan = plan;
    held.tally = tally_open();
    held.idle_s = notes->held.idle_s;
    held.is_on_terminal = isatty(STDERR_FILENO);
    held.notes = notes_create_private(notes);
    if (!held.notes || prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent ||
        !listen_at(address) || !fill_slots() || (plan->preprocesses && !write_source()) ||
        on_exit(finish, NULL) != 0)
        _Exit(EXIT_FAILURE);
    be_expendable();
    pages_keep_small(true);
    for (size_t i = 0; i < plan->alias_count; i++)
        *plan->aliases[i].argument = plan->aliases[i].made_up;
    leave();
    process_start_over(held.notes);
}

bool held_start(struct plan *plan, const struct notes *notes, const struct sockaddr_un *address,
                uint64_t flaw_key)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return false;
    pid_t parent = bounds_own_pid();
    if (fork() == 0) {
        held.flaw_key = flaw_key;
        become_held(plan, notes, address, parent);
        return true;
    }
    close(ends[1]);
    /* It returns when the child has closed its end. */
    (void)!TEMP_FAILURE_RETRY(read(ends[0], &(char){0}, 1));
    close(ends[0]);
    return false;
}
