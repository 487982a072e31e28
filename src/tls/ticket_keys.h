/* The keys that seal clients' session tickets. One set serves the process, so it outlives a reload; an
 * upgrade hands it over. */
#pragma once

#include <stdint.h>

enum { TICKET_KEY_MS = 60 * 60 * 1000 }; /* A key seals for this long, and opens for three times as long. */

enum { TICKET_KEYS = 3, TICKET_NAME_SIZE = 16 };

struct ticket_keys {
    struct ticket_key {
        unsigned char name[TICKET_NAME_SIZE], cipher[32], mac[32];
    } newest_first[TICKET_KEYS];
    uint64_t rotated_ms;
};

struct ssl_ctx_st;

void ticket_keys_use(struct ssl_ctx_st *ssl);
/* Replaces the oldest key if that is due. */
void ticket_keys_rotate(uint64_t now_ms);
void ticket_keys_get(struct ticket_keys *out);
void ticket_keys_set(const struct ticket_keys *replacement);
