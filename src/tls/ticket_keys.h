/* The keys that seal clients' session tickets. One set serves the process, so it outlives a reload. */
#pragma once

#include <stdint.h>

enum { TICKET_KEY_MS = 60 * 60 * 1000 }; /* A key seals for this long, and opens for three times as long. */

struct ssl_ctx_st;

void ticket_keys_use(struct ssl_ctx_st *ssl);
/* Replaces the oldest key if that is due. */
void ticket_keys_rotate(uint64_t now_ms);
