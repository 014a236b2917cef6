#include "daemon/server/metrics.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "daemon/base/channel.h"
#include "daemon/base/descriptor.h"

enum {
    MOST_SCRAPES = 16,
    SCRAPE_MS = 5000,
    PAUSE_MS = 100
};

#define LONGEST_REQUEST (8 * KIB)

/* One connection, which gets one response. */
struct scrape {
    struct link link;
    struct metrics *metrics;
    struct channel channel;
    struct timer *deadline;
    bool answered;
};

static void scrape_free(void *context)
{
    struct scrape *scrape = context;
    scrape->metrics->scrape_count--;
    list_remove(&scrape->link);
    channel_close(&scrape->channel);
    timer_free(scrape->deadline);
    free(scrape);
}

static void respond(struct scrape *scrape, const char *status, struct bytes body)
{
    struct buffer response = {0};
    buffer_printf(&response,
                  "HTTP/1.1 %s\r\nContent-Type: text/plain; version=0.0.4\r\n"
                  "Content-Length: %zu\r\nConnection: close\r\n\r\n",
                  status, body.size);
    buffer_add_bytes(&response, body);
    channel_send(&scrape->channel, response);
    channel_pause(&scrape->channel, true);
    scrape->answered = true;
}

static void answer(struct scrape *scrape, struct bytes request)
{
    if (bytes_start_with(request, "GET /metrics ") || bytes_start_with(request, "GET /metrics?")) {
        struct buffer text = stats_prometheus(scrape->metrics->service, scrape->metrics->counters);
        respond(scrape, "200 OK", buffer_bytes(&text));
        buffer_free(&text);
    } else {
        respond(scrape, "404 Not Found", bytes_of("There is only GET /metrics.\n"));
    }
}

static void on_changed(void *context)
{
    struct scrape *scrape = context;
    struct channel *channel = &scrape->channel;
    struct bytes request = channel_input(channel);
    if (!scrape->answered && request.size > LONGEST_REQUEST)
        respond(scrape, "431 Request Header Fields Too Large", bytes_of("The most is 8 KiB.\n"));
    else if (!scrape->answered && bytes_contain(request, "\r\n\r\n"))
        answer(scrape, request);
    if (channel->broken || (scrape->answered ? !channel->queued : channel->ended))
        scrape_free(scrape);
}

static void resume(void *context)
{
    struct metrics *metrics = context;
    watch_set(metrics->accepting, UV_READABLE);
}

/* Peers that connect and say nothing must neither use up descriptors nor keep the scraper out. */
static void on_acceptable(void *context, int events)
{
    (void)events;
    struct metrics *metrics = context;
    int fd = accept4(metrics->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0 && (errno == EMFILE || errno == ENFILE)) {
        watch_set(metrics->accepting, 0);
        timer_start(metrics->pause, PAUSE_MS);
    }
    if (fd < 0)
        return;
    if (metrics->scrape_count == MOST_SCRAPES)
        scrape_free(LIST_FIRST(struct scrape, link, &metrics->scrapes));
    struct scrape *scrape = NEW(struct scrape);
    *scrape = (struct scrape){.metrics = metrics, .deadline = timer_new(scrape_free, scrape)};
    timer_start(scrape->deadline, SCRAPE_MS);
    channel_open(&scrape->channel, fd, on_changed, scrape);
    list_append(&metrics->scrapes, &scrape->link);
    metrics->scrape_count++;
}

/* On IPv6 and IPv4, or on IPv4 where the kernel has nothing else. -1, with errno set, on failure.
 */
static int listen_everywhere(uint16_t port)
{
    const struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    const struct sockaddr_in four = {.sin_family = AF_INET, .sin_port = htons(port)};
    int fd = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool has_six = fd >= 0;
    if (has_six)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){false}, sizeof(int));
    else if ((fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) < 0)
        return -1;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){true}, sizeof(int));
    int bound = has_six ? bind(fd, (const struct sockaddr *)&six, sizeof six)
                        : bind(fd, (const struct sockaddr *)&four, sizeof four);
    if (bound != 0 || listen(fd, SOMAXCONN) != 0)
        descriptor_close(&fd);
    return fd;
}

bool metrics_open(struct metrics *metrics, const struct service *service,
                  const struct counters *counters, struct error *error)
{
    uint16_t port = service->config->metrics_port;
    *metrics = (struct metrics){.service = service, .counters = counters};
    list_init(&metrics->scrapes);
    if (!port)
        return true;
    if ((metrics->fd = listen_everywhere(port)) < 0)
        return error_set(error, CODE_UNAVAILABLE, "--metrics: cannot listen on port %u: %m", port);
    metrics->accepting = watch_new(metrics->fd, on_acceptable, metrics);
    metrics->pause = timer_new(resume, metrics);
    resume(metrics);
    return true;
}

void metrics_close(struct metrics *metrics)
{
    LIST_EACH (scrape, struct scrape, link, &metrics->scrapes)
        scrape_free(scrape);
    watch_free(metrics->accepting);
    timer_free(metrics->pause);
}
