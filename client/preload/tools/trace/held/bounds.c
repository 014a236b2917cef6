#include "client/preload/tools/trace/held/bounds.h"

#include <fnmatch.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "client/base/clock.h"
#include "util/descriptors.h"
#include "util/machine.h"

#define LOOK_EVERY_MS 250
/* A process that has not looked after its row for so long is stopped, and the kernel kills it. */
#define ABANDONED_MS 5000
/* All held processes together take at most this part of the job's memory. They end when less than
 * this part, or than MOST_RESERVE, is free. */
#define SHARE 4
#define MOST_RESERVE (8 * GIB)

pid_t bounds_own_pid(void)
{
    return (pid_t)syscall(SYS_getpid);
}

static bool read_of(pid_t pid, const char *name, struct buffer *out)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return buffer_read_file(out, path, MIB);
}

/* What follows `label` in the process's status; or "". */
static const char *status_of(pid_t pid, const char *label, char value[32])
{
    struct buffer status = {0};
    const char *at = read_of(pid, "status", &status) ? strstr(buffer_text(&status), label) : NULL;
    snprintf(value, 32, "%s", at ? at + strlen(label) : "");
    buffer_free(&status);
    return value;
}

char bounds_state_of(pid_t pid)
{
    char value[32];
    return *status_of(pid, "\nState:\t", value) ? *value : 'Z';
}

static bool add_rights_of(pid_t pid, struct buffer *out)
{
    static word_list places = {"ns/mnt", "ns/user", "ns/pid", "root", NULL};
    struct buffer status = {0};
    bool is_known = read_of(pid, "status", &status) && read_of(pid, "cgroup", out);
    buffer_text(&status);
    for (char *rest = status.data, *line; is_known && (line = strsep(&rest, "\n"));)
        if (fnmatch("@(Uid:|Gid:|Groups:|Cap|NoNewPrivs:|Seccomp)*", line, FNM_EXTMATCH) == 0)
            buffer_add_string(out, line);
    buffer_free(&status);
    read_of(pid, "attr/current", out); /* only with SELinux or its like */
    for (const char *const *place = places; *place && is_known; place++) {
        char path[64];
        struct stat file;
        snprintf(path, sizeof path, "/proc/%d/%s", pid, *place);
        is_known = stat(path, &file) == 0;
        if (is_known)
            buffer_printf(out, "%ju %ju,", (uintmax_t)file.st_dev, (uintmax_t)file.st_ino);
    }
    return is_known && !out->failed;
}

/* A /proc of another PID namespace would show other processes. */
bool bounds_add_rights(struct buffer *key)
{
    char self[32] = "";
    pid_t pid = bounds_own_pid();
    buffer_add_decimal(key, (uint64_t)(getpriority(PRIO_PROCESS, 0) - PRIO_MIN));
    return readlink("/proc/self", self, sizeof self - 1) > 0 && strtol(self, NULL, 10) == pid &&
           add_rights_of(pid, key) && read_of(pid, "limits", key);
}

/* The socket has no file, so anyone could connect to it, or take its name. */
pid_t bounds_peer(int socket)
{
    struct ucred peer;
    struct buffer ours = {0}, theirs = {0};
    bool is_alike =
        getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 &&
        peer.uid == geteuid() && peer.pid > 0 && add_rights_of(bounds_own_pid(), &ours) &&
        add_rights_of(peer.pid, &theirs) && bytes_equal(buffer_bytes(&ours), buffer_bytes(&theirs));
    buffer_free(&ours);
    buffer_free(&theirs);
    return is_alike ? peer.pid : 0;
}

static size_t reserve_of(size_t memory)
{
    return memory / SHARE < MOST_RESERVE ? memory / SHARE : MOST_RESERVE;
}

bool bounds_allow_another(void)
{
    return machine_free_memory() >= 2 * reserve_of(machine_memory());
}

/* 0 for a row that is free. */
static int64_t last_use(const struct held_row *row)
{
    return row->pid && row->looked_ms > clock_ms() - ABANDONED_MS ? row->used_ms : 0;
}

/* It takes the row of the one that was used longest ago, which then ends. */
bool lodging_enter(struct lodging *lodging, struct tally *tally, long idle_s, bool wants_spare)
{
    size_t memory = machine_memory();
    *lodging = (struct lodging){.tally = tally,
                                .row = tally->held,
                                .pid = bounds_own_pid(),
                                .job_fd = descriptor_of_process(tally->job),
                                .idle_ms = idle_s * 1000,
                                .budget = memory / SHARE,
                                .reserve = reserve_of(memory)};
    /* Up to glibc 2.33, the timers' functions are in another library. */
    struct sigevent kill_it = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    if (syscall(SYS_timer_create, CLOCK_MONOTONIC, &kill_it, &lodging->watchdog) != 0)
        lodging->watchdog = -1;
    char value[32];
    size_t bytes = strtoul(status_of(lodging->pid, "\nVmRSS:", value), NULL, 10) * KIB;
    lodging->has_room_for_spare =
        wants_spare && bytes <= lodging->budget / SHARE && bounds_allow_another();
    bytes *= 1 + lodging->has_room_for_spare;
    for (struct held_row *row = tally->held; row < tally->held + COUNT(tally->held); row++)
        if (last_use(row) < last_use(lodging->row))
            lodging->row = row;
    lodging->row->used_ms = lodging->row->looked_ms = clock_ms();
    lodging->row->bytes = bytes <= lodging->budget ? bytes : 0;
    lodging->row->pid = bytes <= lodging->budget ? lodging->pid : 0;
    return bytes <= lodging->budget;
}

/* Those that were used later come first. */
static bool fits(const struct lodging *lodging)
{
    const struct held_row *rows = lodging->tally->held;
    size_t bytes = 0;
    for (size_t i = 0; i < COUNT(lodging->tally->held); i++)
        bytes += last_use(&rows[i]) >= lodging->row->used_ms ? rows[i].bytes : 0;
    return bytes <= lodging->budget && machine_free_memory() >= lodging->reserve;
}

bool lodging_wait(struct lodging *lodging, int fd)
{
    struct held_row *row = lodging->row;
    struct pollfd watches[] = {{fd, POLLIN, 0}, {lodging->job_fd, POLLIN, 0}};
    syscall(SYS_timer_settime, lodging->watchdog, 0,
            &(struct itimerspec){.it_value.tv_sec = ABANDONED_MS / 1000}, NULL);
    bool stays = row->pid == lodging->pid && bounds_state_of(lodging->tally->job) != 'Z' &&
                 (row->looked_ms = clock_ms()) - row->used_ms < lodging->idle_ms && fits(lodging);
    if (!stays)
        lodging_leave(lodging);
    else if (poll(watches, COUNT(watches), LOOK_EVERY_MS) > 0 && watches[0].revents)
        row->used_ms = clock_ms();
    return stays;
}

void lodging_leave(const struct lodging *lodging)
{
    if (lodging->row)
        atomic_compare_exchange_strong(&lodging->row->pid, &(pid_t){lodging->pid}, 0);
}
