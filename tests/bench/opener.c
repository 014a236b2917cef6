/* Prints the seconds that fopen() and fclose() take as a program calls them, and then libc's own.
 * The two take turns, and each figure is the least of many batches. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum {
    BATCHES = 2000,
    CALLS = 100
};

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

int main(int count, char **words)
{
    (void)!getenv("CUDA_CACHE_PATH"); /* as the driver does, after which each path is looked at */
    void *libc = dlopen("libc.so.6", RTLD_NOW);
    FILE *(*opens[])(const char *, const char *) = {fopen, dlsym(libc, "fopen")};
    int (*closes[])(FILE *) = {fclose, dlsym(libc, "fclose")};
    double least[] = {1, 1};
    for (int batch = 0; count == 2 && batch < BATCHES; batch++) {
        double start = now();
        for (int i = 0; i < CALLS; i++)
            closes[batch % 2](opens[batch % 2](words[1], "r"));
        double each = (now() - start) / CALLS;
        least[batch % 2] = each < least[batch % 2] ? each : least[batch % 2];
    }
    printf("%g %g\n", least[0], least[1]);
    return count != 2;
}
