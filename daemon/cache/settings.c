#include "daemon/cache/settings.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/descriptor.h"
#include "daemon/base/log.h"
#include "util/text.h"

enum {
    DEFAULT_PORT = 6379
};

/* Database 0 is never selected, since a proxy or an ACL may not allow the command. */
static bool read_database(struct fleet_settings *settings, const char *path)
{
    if (*path && *path++ != '/')
        return false;
    path += strspn(path, "0");
    settings->database = *path ? path : NULL;
    return !path[strspn(path, "0123456789")];
}

/* The address is not repeated in a message, as it may hold a password. */
static bool read_address(struct fleet_settings *settings, const char *url, struct arena *arena,
                         struct error *error)
{
    static const char form[] =
        "--remote takes redis://[USER@]HOST[:PORT][/DATABASE], or rediss:// for TLS";
    settings->tls = text_starts_with(url, "rediss://");
    if (!settings->tls && !text_starts_with(url, "redis://"))
        return error_set(error, CODE_BAD_REQUEST, form);
    const char *rest = strstr(url, "//") + 2, *at = strrchr(rest, '@');
    settings->user = arena_text(arena, (struct bytes){rest, at ? (size_t)(at - rest) : 0});
    if (strchr(settings->user, ':'))
        return error_set(error, CODE_BAD_REQUEST,
                         "--remote must not hold a password, which every user could see: put it in "
                         "a file, for --remote-password");

    rest = at ? at + 1 : rest;
    bool bracketed = *rest == '[';
    size_t size = strcspn(rest += bracketed, bracketed ? "]" : ":/");
    settings->host = arena_text(arena, (struct bytes){rest, size});
    char *end = (char *)rest + size + (bracketed && rest[size]);
    long port = *end == ':' ? strtol(end + 1, &end, 10) : DEFAULT_PORT;
    settings->port = (int)port;
    return (size && port > 0 && port <= UINT16_MAX && read_database(settings, end)) ||
           error_set(error, CODE_BAD_REQUEST, form);
}

static bool read_secret(const char *flag, const char *path, struct bytes *secret,
                        struct arena *arena, struct error *error)
{
    struct buffer content = {0};
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || !buffer_read(&content, fd, 64 * KIB))
        error_set(error, CODE_BAD_REQUEST, "%s %s: %s", flag, path, strerror(errno));
    descriptor_close(&fd);
    struct bytes text = text_as_secret(buffer_bytes(&content));
    *secret = (struct bytes){arena_text(arena, text), text.size};
    buffer_free(&content);
    return error->code == CODE_OK &&
           (secret->size || error_set(error, CODE_BAD_REQUEST, "%s %s: it is empty", flag, path));
}

bool fleet_settings_read(struct fleet_settings *settings, const struct config *config,
                         struct error *error)
{
    *settings = (struct fleet_settings){.ca = config->remote_ca};
    if (!read_address(settings, config->remote, config->arena, error))
        return false;
    if (!config->remote_key)
        return error_set(
            error, CODE_BAD_REQUEST,
            "--remote needs --remote-key FILE: its entries are code, and must be signed");
    if (config->remote_ca && !settings->tls)
        return error_set(error, CODE_BAD_REQUEST,
                         "--remote-ca is for TLS, which takes --remote rediss://");
    if (!read_secret("--remote-key", config->remote_key, &settings->secret, config->arena, error))
        return false;
    if (settings->secret.size < SHORTEST_SECRET)
        log_warning(
            "--remote-key %s is short enough to be guessed; make one with: openssl rand -hex 32",
            config->remote_key);
    return !config->remote_password || read_secret("--remote-password", config->remote_password,
                                                   &settings->password, config->arena, error);
}
