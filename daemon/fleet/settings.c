#include "daemon/fleet/settings.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/descriptor.h"
#include "daemon/base/log.h"
#include "util/text.h"

#ifdef HAVE_HIREDIS_SSL

#include <arpa/inet.h>
#include <hiredis/hiredis_ssl.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <unistd.h>

/* Debian's, Red Hat's and SUSE's. */
static const char *const system_certificates[] = {"/etc/ssl/certs/ca-certificates.crt",
                                                  "/etc/pki/tls/certs/ca-bundle.crt",
                                                  "/etc/ssl/ca-bundle.pem"};

/* The system's OpenSSL knows where the certificates are. A bundled one names a folder that is not
 * there. */
static bool trust_system(SSL_CTX *context)
{
    bool known = getenv("SSL_CERT_FILE") || getenv("SSL_CERT_DIR") ||
                 access(X509_get_default_cert_dir(), F_OK) == 0;
    for (size_t i = 0; i < COUNT(system_certificates) && !known; i++)
        if (access(system_certificates[i], R_OK) == 0)
            return SSL_CTX_load_verify_locations(context, system_certificates[i], NULL);
    return SSL_CTX_set_default_verify_paths(context);
}

static bool is_address(const char *host)
{
    struct in6_addr address;
    return inet_pton(strchr(host, ':') ? AF_INET6 : AF_INET, host, &address) == 1;
}

static bool is_for(X509 *certificate, const char *host)
{
    return (is_address(host) ? X509_check_ip_asc(certificate, host, 0)
                             : X509_check_host(certificate, host, 0, 0, NULL)) == 1;
}

/* hiredis's own redisCreateSSLContext() takes any trusted certificate, whatever host it is for. A
 * cluster often gives its servers' addresses, while their certificates have the cluster's name. */
static int verify_host(int trusted, X509_STORE_CTX *chain)
{
    if (!trusted || X509_STORE_CTX_get_error_depth(chain) > 0)
        return trusted;
    SSL *session = X509_STORE_CTX_get_ex_data(chain, SSL_get_ex_data_X509_STORE_CTX_idx());
    const struct fleet_settings *settings = SSL_CTX_get_app_data(SSL_get_SSL_CTX(session));
    X509 *certificate = X509_STORE_CTX_get_current_cert(chain);
    if (is_for(certificate, SSL_get_app_data(session)) || is_for(certificate, settings->host))
        return true;
    X509_STORE_CTX_set_error(chain, X509_V_ERR_HOSTNAME_MISMATCH);
    return false;
}

/* The certificate is read for each connection, so that a renewed one needs no restart. */
static SSL *session_new(const struct fleet_settings *settings, struct error *error)
{
    const char *certificate = settings->config->remote_cert,
               *key = settings->config->remote_cert_key;
    SSL *session = SSL_new(settings->tls_context);
    if (!session)
        memory_exhausted();
    if (certificate && !SSL_use_certificate_chain_file(session, certificate))
        error_set(error, CODE_BAD_REQUEST, "--remote-cert %s: no certificate can be read from it",
                  certificate);
    else if (certificate &&
             !(SSL_use_PrivateKey_file(session, key ? key : certificate, SSL_FILETYPE_PEM) &&
               SSL_check_private_key(session)))
        error_set(error, CODE_BAD_REQUEST,
                  "%s %s: it needs the certificate's key, in PEM and with no passphrase",
                  key ? "--remote-cert-key" : "--remote-cert", key ? key : certificate);
    else
        return session;
    SSL_free(session);
    return NULL;
}

static void free_context(void *context)
{
    SSL_CTX_free(context);
}

static bool set_up_tls(struct fleet_settings *settings, struct error *error)
{
    const char *ca = settings->config->remote_ca;
    SSL_CTX *context = settings->tls_context = SSL_CTX_new(TLS_client_method());
    if (!context)
        memory_exhausted();
    arena_own(settings->config->arena, free_context, context);
    if (!(ca ? SSL_CTX_load_verify_locations(context, ca, NULL) : trust_system(context)))
        return error_set(error, CODE_BAD_REQUEST,
                         "--remote-ca %s: no certificates can be read from it", ca ? ca : "");
    SSL_CTX_set_app_data(context, settings);
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, verify_host);
    SSL_CTX_set_default_passwd_cb_userdata(context, ""); /* or it asks the terminal */
    SSL *trial = session_new(settings, error);
    SSL_free(trial);
    return trial != NULL;
}

bool tls_start(const struct fleet_settings *settings, redisContext *connection, const char *host,
               struct error *error)
{
    SSL *session = session_new(settings, error);
    if (!session)
        return false;
    const char *name = is_address(host) ? settings->host : host;
    if (!is_address(name))
        SSL_set_tlsext_host_name(session, name);
    SSL_set_app_data(session, host);
    tls_forget_errors();
    if (redisInitiateSSL(connection, session) == REDIS_OK)
        return true;
    SSL_free(session);
    return error_set(error, CODE_UNAVAILABLE, "%s", connection->errstr);
}

void tls_forget_errors(void)
{
    ERR_clear_error();
}

const char *tls_last_error(void)
{
    unsigned long code = ERR_peek_error();
    return code && ERR_GET_LIB(code) == ERR_LIB_SSL ? ERR_reason_error_string(code) : NULL;
}

#else

static bool set_up_tls(struct fleet_settings *settings, struct error *error)
{
    (void)settings;
    return error_set(error, CODE_BAD_REQUEST,
                     "--remote rediss:// needs TLS, and this cupjd was built with a hiredis that "
                     "has none (it came in 1.0)");
}

bool tls_start(const struct fleet_settings *settings, redisContext *connection, const char *host,
               struct error *error)
{
    (void)settings, (void)connection, (void)host, (void)error;
    abort();
}

void tls_forget_errors(void)
{
}

const char *tls_last_error(void)
{
    return NULL;
}

#endif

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

static bool check_flags(const struct fleet_settings *settings, struct error *error)
{
    const struct config *config = settings->config;
    if (!config->remote_key)
        return error_set(
            error, CODE_BAD_REQUEST,
            "--remote needs --remote-key FILE: its entries are code, and must be signed");
    if (config->remote_cert_key && !config->remote_cert)
        return error_set(error, CODE_BAD_REQUEST, "--remote-cert-key needs --remote-cert");
    if ((config->remote_ca || config->remote_cert) && !settings->tls)
        return error_set(error, CODE_BAD_REQUEST, "%s is for TLS, which takes --remote rediss://",
                         config->remote_ca ? "--remote-ca" : "--remote-cert");
    return true;
}

const struct fleet_settings *fleet_settings_read(const struct config *config, struct error *error)
{
    struct arena *arena = config->arena;
    struct fleet_settings *settings = arena_zeroed(arena, 1, sizeof *settings);
    settings->config = config;
    if (!read_address(settings, config->remote, arena, error) || !check_flags(settings, error) ||
        !read_secret("--remote-key", config->remote_key, &settings->secret, arena, error))
        return NULL;
    if (settings->secret.size < SHORTEST_SECRET)
        log_warning(
            "--remote-key %s is short enough to be guessed; make one with: openssl rand -hex 32",
            config->remote_key);
    if (config->remote_password && !read_secret("--remote-password", config->remote_password,
                                                &settings->password, arena, error))
        return NULL;
    return !settings->tls || set_up_tls(settings, error) ? settings : NULL;
}
