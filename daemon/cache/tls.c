#include "daemon/cache/tls.h"

#ifdef HAVE_HIREDIS_SSL

#include <hiredis/hiredis_ssl.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <unistd.h>

struct tls {
    SSL_CTX *context;
    const char *host;
    bool by_address;
};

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

/* hiredis's own redisCreateSSLContext() takes any trusted certificate, whatever host it is for. */
struct tls *tls_new(const struct fleet_settings *settings, struct error *error)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    if (!context)
        memory_exhausted();
    if (!(settings->ca ? SSL_CTX_load_verify_locations(context, settings->ca, NULL)
                       : trust_system(context))) {
        error_set(error, CODE_BAD_REQUEST, "--remote-ca %s: no certificates can be read from it",
                  settings->ca ? settings->ca : "");
        SSL_CTX_free(context);
        return NULL;
    }
    struct tls *tls = NEW(struct tls);
    X509_VERIFY_PARAM *checks = SSL_CTX_get0_param(context);
    *tls = (struct tls){context, settings->host,
                        X509_VERIFY_PARAM_set1_ip_asc(checks, settings->host)};
    if (!tls->by_address)
        X509_VERIFY_PARAM_set1_host(checks, settings->host, 0);
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    return tls;
}

void tls_free(struct tls *tls)
{
    if (tls)
        SSL_CTX_free(tls->context);
    free(tls);
}

bool tls_start(struct tls *tls, redisContext *connection)
{
    SSL *session = SSL_new(tls->context);
    if (!session)
        memory_exhausted();
    if (!tls->by_address)
        SSL_set_tlsext_host_name(session, tls->host);
    if (redisInitiateSSL(connection, session) == REDIS_OK)
        return true;
    SSL_free(session);
    return false;
}

#else

struct tls *tls_new(const struct fleet_settings *settings, struct error *error)
{
    (void)settings;
    error_set(error, CODE_BAD_REQUEST,
              "--remote rediss:// needs TLS, and this cupjd was built with a hiredis that has none "
              "(it came in 1.0)");
    return NULL;
}

void tls_free(struct tls *tls)
{
    (void)tls;
}

bool tls_start(struct tls *tls, redisContext *connection)
{
    (void)tls, (void)connection;
    return false;
}

#endif
