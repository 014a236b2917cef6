#include "client/lib/tenant.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/writer.h"
#include "util/descriptors.h"
#include "util/text.h"

/* Nobody sees the blanks at a line's end, and with them the file would be another tenant's. */
static struct bytes secret_in(const struct buffer *content)
{
    struct bytes text = text_as_secret(buffer_bytes(content));
    while (text.size && isspace((uint8_t)text.data[text.size - 1]))
        text.size--;
    return text;
}

bool tenant_read_secret(const char *path, struct buffer *secret, struct error *error)
{
    struct buffer content = {0};
    struct stat status;
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    bool is_open = fd >= 0 && fstat(fd, &status) == 0, found = false;
    /* Each process of a job reads it, so a pipe would not do. */
    if (is_open && !S_ISREG(status.st_mode))
        error_set(error, CODE_BAD_REQUEST, "the tenant file %s is not a regular file", path);
    else if (is_open && status.st_size > LIMIT_TEXT_BYTES)
        error_set(error, CODE_BAD_REQUEST, "the tenant file %s has over %d bytes", path,
                  LIMIT_TEXT_BYTES);
    else if (!is_open || !buffer_read(&content, fd, LIMIT_TEXT_BYTES))
        error_set(error, CODE_BAD_REQUEST, "cannot read the tenant file %s: %m", path);
    else if (!(found = secret_in(&content).size >= SHORTEST_SECRET))
        error_set(error, CODE_BAD_REQUEST, "the secret in the tenant file %s has under %d bytes",
                  path, SHORTEST_SECRET);
    if (found)
        buffer_add_bytes(secret, secret_in(&content));
    buffer_free(&content);
    if (fd >= 0)
        close(fd);
    return found || error_hint(error, "make one with: openssl rand -hex 32 > FILE");
}

/* If this cannot be sent, the daemon has hung up, and has its own words for that. */
static bool send_introduction(int socket, const struct buffer *secret, struct error *error)
{
    struct writer writer = {0};
    writer_open(&writer, NULL, '{');
    writer_text(&writer, "id", TENANT_ID);
    writer_text(&writer, "op", "tenant");
    if (secret)
        writer_blob(&writer, "secret", buffer_bytes(secret));
    struct buffer message = writer_finish(&writer);
    bool is_whole = !message.failed && !(secret && secret->failed);
    int namespace = open("/proc/self/ns/pid", O_RDONLY | O_CLOEXEC);
    if (is_whole && !descriptor_send(socket, message.data, message.size, namespace) &&
        !descriptor_send(socket, message.data, message.size, -1))
        shutdown(socket, SHUT_WR);
    if (namespace >= 0)
        close(namespace);
    buffer_free(&message);
    return is_whole || error_no_memory(error);
}

bool tenant_introduce(const struct peer *peer, bool *has_secret, struct error *error)
{
    const char *path = secure_getenv(TENANT_VARIABLE);
    *has_secret = path && *path;
    if (!peer->trusted)
        return !*has_secret ||
               error_set(error, CODE_DENIED, "the daemon is not trusted with a secret");
    struct buffer secret = {0};
    bool sent = (!*has_secret || tenant_read_secret(path, &secret, error)) &&
                send_introduction(peer->fd, *has_secret ? &secret : NULL, error);
    buffer_free(&secret);
    return sent;
}
