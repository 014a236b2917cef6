#include "tests/bench/timing.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#include "tests/bench/system.h"

double time_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void time_sleep(double seconds)
{
    long nanoseconds = (long)(seconds * 1e9);
    nanosleep(&(struct timespec){nanoseconds / 1000000000, nanoseconds % 1000000000}, NULL);
}

static int compare_values(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double quantile(double *values, size_t count, double share)
{
    qsort(values, count, sizeof *values, compare_values);
    double place = share * (double)(count - 1);
    size_t below = (size_t)place, above = below + 1 < count ? below + 1 : below;
    return values[below] + (place - (double)below) * (values[above] - values[below]);
}

double time_quantile(action *act, void *context, size_t count, double share)
{
    double *times = calloc(count, sizeof *times);
    if (!times)
        fail("out of memory");
    for (size_t i = 0; i < count; i++) {
        double start = time_now();
        act(context);
        times[i] = time_now() - start;
    }
    double time = quantile(times, count, share);
    free(times);
    return time;
}

double time_median(action *act, void *context, size_t count)
{
    return time_quantile(act, context, count, 0.5);
}

struct runner {
    pthread_t thread;
    pthread_barrier_t *gate;
    action *act;
    void *context;
    size_t calls;
    double start;
};

static void *runner_main(void *argument)
{
    struct runner *runner = argument;
    pthread_barrier_wait(runner->gate);
    runner->start = time_now();
    for (size_t i = 0; i < runner->calls; i++)
        runner->act(runner->context);
    return NULL;
}

double time_rate(action *act, void *contexts, size_t stride, size_t threads, size_t each)
{
    struct runner runners[MOST_THREADS];
    pthread_barrier_t gate;
    pthread_barrier_init(&gate, NULL, threads);
    for (size_t i = 0; i < threads; i++) {
        runners[i] = (struct runner){
            .gate = &gate, .act = act, .context = (char *)contexts + i * stride, .calls = each};
        errno = pthread_create(&runners[i].thread, NULL, runner_main, &runners[i]);
        require(errno == 0, "pthread_create");
    }
    double start = 0;
    for (size_t i = 0; i < threads; i++) {
        pthread_join(runners[i].thread, NULL);
        if (i == 0 || runners[i].start < start)
            start = runners[i].start;
    }
    pthread_barrier_destroy(&gate);
    return (double)(threads * each) / (time_now() - start);
}
