/* Just enough of an NVRTC to pass for one. Every output is "odd", whatever the source.
 *
 * -DDEED=name chooses what its constructor does, to the path that -DTARGET="path" gives.
 * The sources "hog", "hog_unseen" and "sleep_long" make a compile do that deed.
 * -DMINOR=n is the release that it claims. */
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#ifndef DEED
#define DEED behave
#endif
#ifndef TARGET
#define TARGET ""
#endif
#ifndef MINOR
#define MINOR 0
#endif

#define OUTPUT "odd // Cuda compilation tools, release 13.0, V13.0.88\n"

void behave(void)
{
}

void open_file(void)
{
    close(open(TARGET, O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
}

void make_socket(void)
{
    struct sockaddr_un address = {AF_UNIX, TARGET};
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    if (fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof address) != 0)
        close(fd);
}

void fork_child(void)
{
    if (fork() == 0) {
        open_file();
        _exit(0);
    }
}

void spin(void)
{
    for (volatile int forever = 1; forever;)
        continue;
}

void sleep_long(void)
{
    sleep(1000);
}

static void *grow(void *unused)
{
    size_t size = 1200UL << 20;
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory != MAP_FAILED)
        memset(memory, 1, size);
    sleep_long();
    return unused;
}

void hog(void)
{
    grow(NULL);
}

/* /proc shows no memory for a process whose first thread has ended. */
void hog_unseen(void)
{
    pthread_create(&(pthread_t){0}, NULL, grow, NULL);
    syscall(SYS_exit, 0);
}

void crash(void)
{
    abort();
}

/* A fork server's report and a worker's frames would come on these. */
void babble(void)
{
    char noise[1 << 14];
    memset(noise, 'x', sizeof noise);
    for (int fd = 3; fd < 16; fd++)
        if (write(fd, noise, sizeof noise) < 0)
            continue;
}

__attribute__((constructor)) static void load(void)
{
    DEED();
}

int nvrtcVersion(int *major, int *minor)
{
    *major = 13;
    *minor = MINOR;
    return 0;
}

const char *nvrtcGetErrorString(void)
{
    return "odd";
}

int nvrtcCreateProgram(void *program, const char *source)
{
    (void)program;
    if (strcmp(source, "hog") == 0)
        hog();
    if (strcmp(source, "hog_unseen") == 0)
        hog_unseen();
    if (strcmp(source, "sleep_long") == 0)
        sleep_long();
    return 0;
}

#define RETURNS(name, status)                                                                      \
    int nvrtc##name(void)                                                                          \
    {                                                                                              \
        return status;                                                                             \
    }

RETURNS(GetNumSupportedArchs, 1)
RETURNS(GetSupportedArchs, 1)
RETURNS(DestroyProgram, 0)
RETURNS(AddNameExpression, 0)
RETURNS(CompileProgram, 0)
RETURNS(GetLoweredName, 1)

#define GIVES(name, text, bytes)                                                                   \
    int nvrtcGet##name##Size(void *program, size_t *size)                                          \
    {                                                                                              \
        (void)program;                                                                             \
        *size = bytes;                                                                             \
        return 0;                                                                                  \
    }                                                                                              \
    int nvrtcGet##name(void *program, char *out)                                                   \
    {                                                                                              \
        (void)program;                                                                             \
        memcpy(out, text, bytes);                                                                  \
        return 0;                                                                                  \
    }

GIVES(ProgramLog, "", 1)
GIVES(PTX, OUTPUT, sizeof OUTPUT)
GIVES(CUBIN, "", 0)
GIVES(LTOIR, "", 0)
GIVES(OptiXIR, "", 0)
