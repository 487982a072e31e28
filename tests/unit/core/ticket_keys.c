#include "tls/ticket_keys.h"

#include <openssl/ssl.h>
#include <stdbool.h>

#include "suite.h"

static SSL_CTX *new_server(void) {
    SSL_CTX *server = SSL_CTX_new(TLS_server_method());
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *certificate = X509_new();
    X509_gmtime_adj(X509_getm_notBefore(certificate), 0);
    X509_gmtime_adj(X509_getm_notAfter(certificate), 60);
    X509_set_pubkey(certificate, key);
    X509_sign(certificate, key, EVP_sha256());
    ck_assert(SSL_CTX_use_cert_and_key(server, certificate, key, NULL, 1));
    X509_free(certificate);
    EVP_PKEY_free(key);
    ticket_keys_use(server);
    return server;
}

/* Offers `*session`, or if that is NULL sets it. Returns whether it was resumed. */
static bool shake_hands(SSL_SESSION **session) {
    SSL_CTX *contexts[] = {SSL_CTX_new(TLS_client_method()), new_server()};
    SSL *client = SSL_new(contexts[0]), *server = SSL_new(contexts[1]);
    BIO *ends[2];
    BIO_new_bio_pair(&ends[0], 0, &ends[1], 0);
    SSL_set_bio(client, ends[0], ends[0]);
    SSL_set_bio(server, ends[1], ends[1]);
    SSL_set_max_proto_version(client, TLS1_2_VERSION);
    SSL_SESSION *offered = *session ? SSL_SESSION_dup(*session) : NULL;
    SSL_set_session(client, offered);
    for (int i = 0; i < 4; i++) {
        SSL_connect(client);
        SSL_accept(server);
    }
    ck_assert(SSL_is_init_finished(client));
    bool is_resumed = SSL_session_reused(client);
    *session = *session ? *session : SSL_SESSION_dup(SSL_get0_session(client));
    SSL_SESSION_free(offered);
    SSL_free(client);
    SSL_free(server);
    SSL_CTX_free(contexts[0]);
    SSL_CTX_free(contexts[1]);
    return is_resumed;
}

START_TEST(a_ticket_outlives_two_rotations_and_not_three) {
    SSL_SESSION *session = NULL;
    ticket_keys_rotate(1);
    ck_assert(!shake_hands(&session));
    for (uint64_t half_hours = 1; half_hours <= 6; half_hours++) {
        ticket_keys_rotate(1 + half_hours * TICKET_KEY_MS / 2);
        ck_assert(shake_hands(&session) == (half_hours < 6));
    }
    SSL_SESSION_free(session);
}
END_TEST

RUN_TESTS("ticket keys", a_ticket_outlives_two_rotations_and_not_three)
