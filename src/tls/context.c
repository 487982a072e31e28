#include "tls/context.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <pthread.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "base/digest.h"
#include "base/syntax.h"
#include "tls/ticket_keys.h"
#include "tls/trust.h"

enum { EXPIRY_WARNING_DAYS = 14, HOSTNAME_MAX = 255 };

/* Certificates for the same names, such as an RSA and an ECDSA one, of which OpenSSL picks the best. */
struct site {
    SSL_CTX *ssl;
    struct buffer names; /* Lower case, each ended by a newline. */
    uint64_t names_digest;
};

struct served_name {
    struct slice name;
    size_t site;
};

struct tls_context {
    refcount references;
    struct site *sites; /* The first is the default; a context for backends has that one alone. */
    size_t site_count;
    struct served_name *names; /* Sorted. */
    size_t name_count;
    struct trust *trust; /* The roots that peers are verified against, or NULL. */
    uint64_t digest, files_digest, client_rule;
    int64_t expiry;
    struct tls_context *renewed; /* Under `renewal_lock`. */
};

static pthread_mutex_t renewal_lock = PTHREAD_MUTEX_INITIALIZER;

/* Where a fault is reported. */
struct fault_place {
    struct faults *faults;
    const char *path;
    struct config_place place;
};

const char *tls_last_reason(void) {
    unsigned long error = ERR_peek_error();
    const char *reason =
        ERR_SYSTEM_ERROR(error) ? strerror(ERR_GET_REASON(error)) : ERR_reason_error_string(error);
    ERR_clear_error();
    return reason ? reason : "unknown error";
}

static bool refuse_file(const struct fault_place *where, const char *what, const char *file) {
    faults_add(where->faults, where->path, where->place,
               "cannot load the %s %s: %s; name a readable PEM file%s", what, file, tls_last_reason(),
               strcmp(what, "key") == 0 ? " that has no passphrase" : "");
    return false;
}

static void note_expiry(struct tls_context *context, const struct fault_place *where, X509 *certificate,
                        const char *file) {
    struct tm end = {0};
    ASN1_TIME_to_tm(X509_get0_notAfter(certificate), &end);
    context->expiry = context->expiry ? SMALLER(context->expiry, timegm(&end)) : timegm(&end);
    int days, seconds;
    ASN1_TIME_diff(&days, &seconds, NULL, X509_get0_notAfter(certificate));
    if (days < 0 || seconds < 0)
        faults_warn(where->faults, where->path, where->place, "the certificate %s has expired; renew it",
                    file);
    else if (days < EXPIRY_WARNING_DAYS)
        faults_warn(where->faults, where->path, where->place,
                    "the certificate %s expires in %d days; renew it", file, days);
    else if (X509_cmp_current_time(X509_get0_notBefore(certificate)) > 0)
        faults_warn(where->faults, where->path, where->place, "the certificate %s is not valid yet", file);
}

static bool use_certificate(SSL_CTX *ssl, const char *certificate_file, const char *key_file,
                            const struct fault_place *where) {
    if (SSL_CTX_use_certificate_chain_file(ssl, certificate_file) != 1)
        return refuse_file(where, "certificate", certificate_file);
    X509 *certificate = SSL_CTX_get0_certificate(ssl);

    BIO *file = BIO_new_file(key_file, "r");
    EVP_PKEY *key = file ? PEM_read_bio_PrivateKey(file, NULL, NULL, (char[]){""}) : NULL;
    BIO_free(file);
    if (!key)
        return refuse_file(where, "key", key_file);
    bool matches = X509_check_private_key(certificate, key) == 1 && SSL_CTX_use_PrivateKey(ssl, key) == 1;
    EVP_PKEY_free(key);
    if (!matches)
        faults_add(
            where->faults, where->path, where->place,
            "the key %s does not match the certificate %s (%s); name the key that it was issued for, and put "
            "the certificate before its chain",
            key_file, certificate_file, tls_last_reason());
    return matches;
}

static SSL_CTX *new_ssl(const SSL_METHOD *method) {
    SSL_CTX *ssl = memory_check(SSL_CTX_new(method));
    SSL_CTX_set_min_proto_version(ssl, TLS1_2_VERSION);
    SSL_CTX_set_options(ssl, SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_mode(ssl, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_read_ahead(ssl, 1);
    /* Sessions resume by ticket, which needs no cache and so no lock between workers. */
    SSL_CTX_set_session_cache_mode(ssl, SSL_SESS_CACHE_OFF);
    return ssl;
}

static struct tls_context *new_context(size_t most_sites) {
    struct tls_context *context = memory_new(1, sizeof *context);
    context->references = 1;
    context->sites = memory_new(most_sites, sizeof *context->sites);
    return context;
}

/* ---- Listeners ---- */

static int compare_names(const void *left, const void *right) {
    struct slice a = ((const struct served_name *)left)->name, b = ((const struct served_name *)right)->name;
    return a.length != b.length ? (a.length > b.length) - (a.length < b.length)
                                : memcmp(a.data, b.data, a.length);
}

static int compare_names_then_sites(const void *left, const void *right) {
    const struct served_name *a = left, *b = right;
    int order = compare_names(a, b);
    return order ? order : (a->site > b->site) - (a->site < b->site);
}

static const struct served_name *find_name(const struct tls_context *context, struct slice name) {
    const struct served_name *found = bsearch(&(struct served_name){.name = name}, context->names,
                                              context->name_count, sizeof *found, compare_names);
    while (found && found > context->names && slice_equals(found[-1].name, name))
        found--;
    return found;
}

static int choose_site(SSL *ssl, int *alert, void *argument) {
    const struct tls_context *context = argument;
    const char *asked = SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name);
    if (!asked || context->site_count == 1)
        return SSL_TLSEXT_ERR_OK;
    char name[HOSTNAME_MAX];
    size_t length = without_final_dot((struct slice){asked, strnlen(asked, sizeof name)}).length;
    put_lower(name, (struct slice){asked, length});

    const struct served_name *found = find_name(context, (struct slice){name, length});
    char *dot = memchr(name, '.', length);
    if (!found && dot && dot > name) {
        dot[-1] = '*';
        found = find_name(context, slice_between(dot - 1, name + length));
    }
    if (found)
        SSL_set_SSL_CTX(ssl, context->sites[found->site].ssl);
    return SSL_TLSEXT_ERR_OK;
}

static int choose_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_length,
                           const unsigned char *offered, unsigned offered_length, void *argument) {
    static const unsigned char spoken[] = "\x02h2\x08http/1.1\x08http/1.0";
    int status = SSL_select_next_proto((unsigned char **)chosen, chosen_length, spoken, sizeof spoken - 1,
                                       offered, offered_length);
    return status == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

static void add_name(struct site *site, const ASN1_STRING *text) {
    const char *name = (const char *)ASN1_STRING_get0_data(text);
    size_t length = (size_t)ASN1_STRING_length(text);
    char *start = buffer_reserve(&site->names, length + 1);
    buffer_commit(&site->names, put_slice(put_lower(start, (struct slice){name, length}), SLICE("\n")));
    site->names_digest += XXH3_64bits(start, length);
}

static void read_names(struct site *site, const X509 *certificate) {
    GENERAL_NAMES *names = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    for (int i = 0; i < sk_GENERAL_NAME_num(names); i++)
        if (sk_GENERAL_NAME_value(names, i)->type == GEN_DNS)
            add_name(site, sk_GENERAL_NAME_value(names, i)->d.dNSName);
    GENERAL_NAMES_free(names);

    const X509_NAME *subject = X509_get_subject_name(certificate);
    int common_name = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
    if (!buffer_length(&site->names) && common_name >= 0)
        add_name(site, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, common_name)));
}

static void free_site(struct site *site) {
    SSL_CTX_free(site->ssl);
    buffer_clear(&site->names);
}

static void set_up_for_clients(SSL_CTX *ssl, struct tls_context *context) {
    SSL_CTX_set_options(ssl, SSL_OP_CIPHER_SERVER_PREFERENCE | SSL_OP_PRIORITIZE_CHACHA);
    SSL_CTX_set_ciphersuites(ssl,
                             "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256");
    SSL_CTX_set_cipher_list(ssl, "ECDHE+AES128+AESGCM:ECDHE+AESGCM:ECDHE+CHACHA20");
    SSL_CTX_set_num_tickets(ssl, 1);
    ticket_keys_use(ssl);
    SSL_CTX_set_tlsext_servername_callback(ssl, choose_site);
    SSL_CTX_set_tlsext_servername_arg(ssl, context);
    SSL_CTX_set_alpn_select_cb(ssl, choose_protocol, NULL);
}

/* No session is resumed here, so each connection proves its certificate against the roots as they are now. */
static bool verify_clients(struct tls_context *context, const struct listener_config *listener,
                           const struct fault_place *where) {
    context->trust = trust_open(listener->client_ca);
    STACK_OF(X509_NAME) *issuers = context->trust ? SSL_load_client_CA_file(listener->client_ca) : NULL;
    if (!issuers)
        return refuse_file(where, "client_ca", listener->client_ca);
    bool is_required = listener->client_certificate == CERTIFICATE_REQUIRED;
    context->client_rule = trust_digest(context->trust) + is_required;
    for (const struct site *site = context->sites; site < context->sites + context->site_count; site++) {
        SSL_CTX_set_verify(site->ssl, SSL_VERIFY_PEER | (is_required ? SSL_VERIFY_FAIL_IF_NO_PEER_CERT : 0),
                           NULL);
        SSL_CTX_set1_cert_store(site->ssl, trust_store(context->trust));
        SSL_CTX_set_client_CA_list(site->ssl, SSL_dup_CA_list(issuers));
        SSL_CTX_set_options(site->ssl, SSL_OP_NO_TICKET);
        SSL_CTX_set_num_tickets(site->ssl, 0);
        SSL_CTX_set_session_id_context(site->ssl, (const unsigned char *)"verified", 8);
    }
    sk_X509_NAME_pop_free(issuers, X509_NAME_free);
    return true;
}

static bool add_certificate(struct tls_context *context, const struct certificate_config *files,
                            const struct fault_place *where) {
    struct site site = {.ssl = new_ssl(TLS_server_method())};
    if (!use_certificate(site.ssl, files->cert, files->key, where)) {
        free_site(&site);
        return false;
    }
    note_expiry(context, where, SSL_CTX_get0_certificate(site.ssl), files->cert);
    read_names(&site, SSL_CTX_get0_certificate(site.ssl));
    for (size_t i = 0; i < context->site_count; i++) {
        if (context->sites[i].names_digest == site.names_digest) {
            free_site(&site);
            return use_certificate(context->sites[i].ssl, files->cert, files->key, where);
        }
    }
    set_up_for_clients(site.ssl, context);
    context->sites[context->site_count++] = site;
    return true;
}

static void index_names(struct tls_context *context) {
    size_t most = 0;
    for (size_t i = 0; i < context->site_count; i++)
        for (struct slice names = buffer_bytes(&context->sites[i].names); names.length; most++)
            slice_split(&names, '\n');
    context->names = memory_new(most, sizeof *context->names);
    for (size_t i = 0; i < context->site_count; i++)
        for (struct slice names = buffer_bytes(&context->sites[i].names); names.length;)
            context->names[context->name_count++] = (struct served_name){slice_split(&names, '\n'), i};
    qsort(context->names, context->name_count, sizeof *context->names, compare_names_then_sites);
}

struct tls_context *tls_context_for_listener(const struct listener_config *listener, const char *config_path,
                                             struct faults *faults) {
    struct tls_context *context = new_context(listener->certificates.count);
    context->files_digest = tls_listener_files_digest(listener);
    bool loaded = true;
    for (size_t i = 0; i < listener->certificates.count; i++) {
        const struct certificate_config *files = &listener->certificates.items[i];
        loaded &= add_certificate(context, files, &(struct fault_place){faults, config_path, files->place});
    }
    if (listener->client_ca)
        loaded &=
            verify_clients(context, listener, &(struct fault_place){faults, config_path, listener->place});
    if (!loaded) {
        tls_context_release(context);
        return NULL;
    }
    index_names(context);
    return context;
}

/* ---- Backends ---- */

struct tls_context *tls_context_for_backends(const struct tls_config *tls, const char *config_path,
                                             struct faults *faults) {
    const struct fault_place where = {faults, config_path, tls->place};
    struct tls_context *context = new_context(1);
    SSL_CTX *ssl = context->sites[context->site_count++].ssl = new_ssl(TLS_client_method());
    context->digest = digest_file(digest_text(tls->verify, tls->server_name), tls->cert);
    context->files_digest = tls->cert ? tls_backend_files_digest(tls) : 0;

    bool loaded = true;
    SSL_CTX_set_verify(ssl, tls->verify ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, NULL);
    context->trust = tls->ca || tls->verify ? trust_open(tls->ca) : NULL;
    if (context->trust) {
        SSL_CTX_set1_cert_store(ssl, trust_store(context->trust));
        context->digest ^= trust_digest(context->trust);
    } else if (tls->ca) {
        loaded = refuse_file(&where, "roots", tls->ca);
    }
    if (tls->cert && use_certificate(ssl, tls->cert, tls->key, &where))
        note_expiry(context, &where, SSL_CTX_get0_certificate(ssl), tls->cert);
    else if (tls->cert)
        loaded = false;

    if (!loaded) {
        tls_context_release(context);
        return NULL;
    }
    return context;
}

/* ---- Renewal ---- */

/* A pipe would be emptied by a look, or wait for ever for a writer. So it makes the digest 0, which stays. */
static uint64_t add_file(uint64_t digest, const char *path) {
    struct stat file;
    bool is_irregular = path && stat(path, &file) == 0 && !S_ISREG(file.st_mode);
    return digest && !is_irregular ? digest_file(digest, path) : 0;
}

uint64_t tls_listener_files_digest(const struct listener_config *listener) {
    uint64_t digest = add_file(1, listener->client_ca);
    FOR_EACH(files, listener->certificates)
        digest = add_file(add_file(digest, files->cert), files->key);
    return digest;
}

uint64_t tls_backend_files_digest(const struct tls_config *tls) {
    return add_file(add_file(add_file(1, tls->ca), tls->cert), tls->key);
}

uint64_t tls_context_files_digest(const struct tls_context *context) {
    return context->files_digest;
}

void tls_context_renew(struct tls_context *context, struct tls_context *renewed) {
    pthread_mutex_lock(&renewal_lock);
    struct tls_context *replaced = context->renewed;
    context->renewed = renewed;
    pthread_mutex_unlock(&renewal_lock);
    tls_context_release(replaced);
}

struct tls_context *tls_context_hold_latest(struct tls_context *context) {
    pthread_mutex_lock(&renewal_lock);
    struct tls_context *latest = tls_context_hold(context && context->renewed ? context->renewed : context);
    pthread_mutex_unlock(&renewal_lock);
    return latest;
}

int64_t tls_context_expiry(struct tls_context *context) {
    struct tls_context *latest = tls_context_hold_latest(context);
    int64_t expiry = latest ? latest->expiry : 0;
    tls_context_release(latest);
    return expiry;
}

uint64_t tls_context_client_rule(struct tls_context *context) {
    struct tls_context *latest = tls_context_hold_latest(context);
    uint64_t rule = latest ? latest->client_rule : 0;
    tls_context_release(latest);
    return rule;
}

/* ---- Sharing ---- */

bool tls_context_equals(const struct tls_context *a, const struct tls_context *b) {
    return a && b ? a->digest == b->digest : a == b;
}

SSL_CTX *tls_context_default(const struct tls_context *context) {
    return context->sites[0].ssl;
}

struct tls_context *tls_context_hold(struct tls_context *context) {
    if (context)
        refcount_raise(&context->references);
    return context;
}

void tls_context_release(struct tls_context *context) {
    if (!context || !refcount_lower(&context->references))
        return;
    for (size_t i = 0; i < context->site_count; i++)
        free_site(&context->sites[i]);
    tls_context_release(context->renewed);
    trust_release(context->trust);
    free(context->sites);
    free(context->names);
    free(context);
}
