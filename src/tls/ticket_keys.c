#include "tls/ticket_keys.h"

#include <openssl/core_names.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>

#include "base/random.h"

enum { IV_SIZE = 16 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ticket_keys keys;
static bool has_keys;

static void lock_keys(void) {
    pthread_mutex_lock(&lock);
    if (!has_keys)
        random_secret(keys.newest_first, sizeof keys.newest_first);
    has_keys = true;
}

void ticket_keys_get(struct ticket_keys *out) {
    lock_keys();
    *out = keys;
    pthread_mutex_unlock(&lock);
}

void ticket_keys_set(const struct ticket_keys *replacement) {
    lock_keys();
    keys = *replacement;
    pthread_mutex_unlock(&lock);
}

void ticket_keys_rotate(uint64_t now_ms) {
    lock_keys();
    keys.rotated_ms = keys.rotated_ms ? keys.rotated_ms : now_ms;
    if (now_ms >= keys.rotated_ms + TICKET_KEY_MS) {
        memmove(keys.newest_first + 1, keys.newest_first, (TICKET_KEYS - 1) * sizeof(struct ticket_key));
        random_secret(keys.newest_first, sizeof(struct ticket_key));
        keys.rotated_ms = now_ms;
    }
    pthread_mutex_unlock(&lock);
}

/* Returns how many are newer than the key of that name, or TICKET_KEYS. With no name it finds the newest. */
static size_t find_key(const unsigned char *name, struct ticket_key *key) {
    size_t age = 0;
    lock_keys();
    while (name && age < TICKET_KEYS && memcmp(keys.newest_first[age].name, name, TICKET_NAME_SIZE) != 0)
        age++;
    *key = keys.newest_first[age % TICKET_KEYS];
    pthread_mutex_unlock(&lock);
    return age;
}

static int on_ticket(SSL *ssl, unsigned char *name, unsigned char *iv, EVP_CIPHER_CTX *cipher,
                     EVP_MAC_CTX *mac, int seals) {
    enum { FAILED = -1, UNKNOWN, USED, USED_AND_TO_BE_REPLACED };
    struct ticket_key key;
    size_t age = find_key(seals ? NULL : name, &key);
    if (seals) {
        memcpy(name, key.name, TICKET_NAME_SIZE);
        random_secret(iv, IV_SIZE);
    }
    OSSL_PARAM digest[] = {OSSL_PARAM_utf8_string(OSSL_MAC_PARAM_DIGEST, (char[]){"SHA256"}, 6),
                           OSSL_PARAM_END};
    bool is_ready = EVP_CipherInit_ex(cipher, EVP_aes_256_cbc(), NULL, key.cipher, iv, seals) == 1 &&
                    EVP_MAC_init(mac, key.mac, sizeof key.mac, digest) == 1;
    OPENSSL_cleanse(&key, sizeof key);
    if (!is_ready || age == TICKET_KEYS)
        return is_ready ? UNKNOWN : FAILED;
    /* A client of TLS 1.3 uses a ticket only once. */
    return !seals && (age || SSL_version(ssl) >= TLS1_3_VERSION) ? USED_AND_TO_BE_REPLACED : USED;
}

void ticket_keys_use(SSL_CTX *ssl) {
    SSL_CTX_set_tlsext_ticket_key_evp_cb(ssl, on_ticket);
}
