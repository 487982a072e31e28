/* A key's heat is its share of about the last 2,000 requests to a busy pool. pick.c tells hot keys from cold
 * by it. All threads share it, with no lock. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

/* A zeroed one is ready. It takes memory when it is first added to. */
struct heat {
    _Atomic(struct heat_window *) window;
};

void heat_add(struct heat *heat, uint64_t key_hash);
/* From 0 to 1. It is 0 for a key that has come too seldom to be measured. */
double heat_share(const struct heat *heat, uint64_t key_hash);
void heat_free(struct heat *heat);
