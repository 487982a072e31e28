#include "tls/trust.h"

#include <openssl/x509.h>
#include <pthread.h>

#include "base/digest.h"
#include "base/list.h"
#include "base/memory.h"

struct trust {
    struct list link;
    size_t references;
    uint64_t digest;
    X509_STORE *store;
};

/* The lock covers the list and the references. It is never held while a file is read. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list loaded = {&loaded, &loaded};

static const char *system_roots_file(void) {
    const char *chosen = getenv(X509_get_default_cert_file_env());
    return chosen ? chosen : X509_get_default_cert_file();
}

static X509_STORE *load(const char *ca) {
    X509_STORE *store = memory_check(X509_STORE_new());
    if (!ca) {
        X509_STORE_set_default_paths(store);
        return store;
    }
    /* Every certificate of the file is trusted, though it may not be a root. */
    X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
    if (X509_STORE_load_file(store, ca) == 1)
        return store;
    X509_STORE_free(store);
    return NULL;
}

static struct trust *hold_loaded(uint64_t digest) {
    struct trust *found = NULL;
    pthread_mutex_lock(&lock);
    LIST_EACH(link, &loaded)
        if (CONTAINER_OF(link, struct trust, link)->digest == digest)
            found = CONTAINER_OF(link, struct trust, link);
    if (found)
        found->references++;
    pthread_mutex_unlock(&lock);
    return found;
}

struct trust *trust_open(const char *ca) {
    uint64_t digest = digest_file(ca != NULL, ca ? ca : system_roots_file());
    struct trust *trust = hold_loaded(digest);
    X509_STORE *store = trust ? NULL : load(ca);
    if (store) {
        trust = memory_new(1, sizeof *trust);
        *trust = (struct trust){.references = 1, .digest = digest, .store = store};
        pthread_mutex_lock(&lock);
        list_append(&loaded, &trust->link);
        pthread_mutex_unlock(&lock);
    }
    return trust;
}

void trust_release(struct trust *trust) {
    if (!trust)
        return;
    pthread_mutex_lock(&lock);
    bool is_unused = --trust->references == 0;
    if (is_unused)
        list_remove(&trust->link);
    pthread_mutex_unlock(&lock);
    if (is_unused) {
        X509_STORE_free(trust->store);
        free(trust);
    }
}

X509_STORE *trust_store(const struct trust *trust) {
    return trust->store;
}

uint64_t trust_digest(const struct trust *trust) {
    return trust->digest;
}
