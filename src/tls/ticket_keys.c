#include "tls/ticket_keys.h"

#include <openssl/core_names.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>

#include "base/random.h"

enum { KEYS = 3, NAME_SIZE = 16, IV_SIZE = 16 };

struct ticket_key {
    unsigned char name[NAME_SIZE], cipher[32], mac[32];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ticket_key keys[KEYS]; /* Newest first. */
static uint64_t rotated_ms;

void ticket_keys_rotate(uint64_t now_ms) {
    pthread_mutex_lock(&lock);
    rotated_ms = rotated_ms ? rotated_ms : now_ms;
    if (now_ms >= rotated_ms + TICKET_KEY_MS) {
        memmove(keys + 1, keys, sizeof keys - sizeof *keys);
        random_secret(keys, sizeof *keys);
        rotated_ms = now_ms;
    }
    pthread_mutex_unlock(&lock);
}

/* Returns how many are newer than the key of that name, or KEYS. With no name it finds the newest. */
static size_t find_key(const unsigned char *name, struct ticket_key *key) {
    size_t age = 0;
    pthread_mutex_lock(&lock);
    while (name && age < KEYS && memcmp(keys[age].name, name, NAME_SIZE) != 0)
        age++;
    *key = keys[age % KEYS];
    pthread_mutex_unlock(&lock);
    return age;
}

static int on_ticket(SSL *ssl, unsigned char *name, unsigned char *iv, EVP_CIPHER_CTX *cipher,
                     EVP_MAC_CTX *mac, int seals) {
    enum { FAILED = -1, UNKNOWN, USED, USED_AND_TO_BE_REPLACED };
    struct ticket_key key;
    size_t age = find_key(seals ? NULL : name, &key);
    if (seals) {
        memcpy(name, key.name, NAME_SIZE);
        random_secret(iv, IV_SIZE);
    }
    OSSL_PARAM digest[] = {OSSL_PARAM_utf8_string(OSSL_MAC_PARAM_DIGEST, (char[]){"SHA256"}, 6),
                           OSSL_PARAM_END};
    bool is_ready = EVP_CipherInit_ex(cipher, EVP_aes_256_cbc(), NULL, key.cipher, iv, seals) == 1 &&
                    EVP_MAC_init(mac, key.mac, sizeof key.mac, digest) == 1;
    OPENSSL_cleanse(&key, sizeof key);
    if (!is_ready || age == KEYS)
        return is_ready ? UNKNOWN : FAILED;
    /* A client of TLS 1.3 uses a ticket only once. */
    return !seals && (age || SSL_version(ssl) >= TLS1_3_VERSION) ? USED_AND_TO_BE_REPLACED : USED;
}

static void make_first_keys(void) {
    random_secret(keys, sizeof keys);
}

void ticket_keys_use(SSL_CTX *ssl) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_first_keys);
    SSL_CTX_set_tlsext_ticket_key_evp_cb(ssl, on_ticket);
}
