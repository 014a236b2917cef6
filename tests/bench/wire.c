#include "tests/bench/wire.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "proto/message.h"
#include "tests/bench/system.h"

#define CAPTURE_MS 50

static int open_socket(const char *path, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof address->sun_path)
        fail("%s is too long for a socket; set TMPDIR", path);
    memcpy(address->sun_path, path, strlen(path) + 1);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    require(fd >= 0, "socket");
    return fd;
}

int wire_listen(const char *path)
{
    struct sockaddr_un address;
    int fd = open_socket(path, &address);
    unlink(path);
    require(bind(fd, (struct sockaddr *)&address, sizeof address) == 0, path);
    require(listen(fd, SOMAXCONN) == 0, path);
    return fd;
}

int wire_connect(const char *path)
{
    struct sockaddr_un address;
    int fd = open_socket(path, &address);
    require(connect(fd, (struct sockaddr *)&address, sizeof address) == 0, path);
    return fd;
}

/* The library sends to a listener that never answers, and gives up. */
struct buffer wire_capture(const cupj_request *request)
{
    char *path = scratch_path("capture.sock");
    int listener = wire_listen(path);
    cupj_client *client = cupj_client_new(path);
    cupj_result *result;
    if (cupj_build(client, request, CAPTURE_MS, &result) != CUPJ_TIMEOUT)
        fail("cannot capture a request: %s", cupj_result_message(result));
    cupj_result_free(result);
    cupj_client_free(client);

    struct buffer bytes = {0};
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    require(fd >= 0 && buffer_read(&bytes, fd, SIZE_MAX), path);
    close(fd);
    close(listener);
    free(path);

    /* A connection opens with one line that says whose it is. */
    const char *rest = strchrnul(buffer_text(&bytes), '\n');
    struct buffer alone = {0};
    buffer_add_bytes(&alone, bytes_after(buffer_bytes(&bytes), (size_t)(rest - bytes.data) + 1));
    buffer_free(&bytes);
    return alone;
}

static struct buffer read_line(int fd)
{
    struct buffer line = {0};
    for (char c; read_fully(fd, &c, 1) && c != '\n';)
        buffer_add_char(&line, c);
    return line;
}

struct buffer wire_stamped_paths(const char *socket, const cupj_request *request)
{
    struct buffer sent = wire_capture(request);
    int fd = wire_connect(socket);
    write_fully(fd, sent.data, sent.size);

    struct buffer line = read_line(fd), paths = {0};
    cJSON *ask = cJSON_Parse(buffer_text(&line));
    size_t size = (size_t)json_number(json_member(ask, "paths"), "bytes");
    char *room = buffer_reserve(&paths, size);
    if (strcmp(json_text(ask, "want"), "stamps") != 0 || !room || !read_fully(fd, room, size))
        fail("expected an ask for stamps, and got %s", buffer_text(&line));
    paths.size = size;

    cJSON_Delete(ask);
    buffer_free(&line);
    buffer_free(&sent);
    close(fd);
    return paths;
}
