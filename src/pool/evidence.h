/* What traffic has lately shown of a backend. Workers add to it, and health/outliers.c judges it.
 *
 * Keys fall into 64 buckets by their hash, and each set below has a bit for each bucket. A bucket holds only
 * its latest outcome, so a key counts once however often it is asked for. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

typedef atomic_uint_least64_t bucket_set;

struct evidence {
    bucket_set served, failed;
    bucket_set late;    /* A request went without an answer for a second, or until it was given up. */
    bucket_set waiting; /* Late, and no answer has come for the bucket since. */
    bucket_set ignored; /* Late, and since it was sent the backend has answered nothing at all. */
    atomic_uint_least64_t late_ms; /* When a request was last found late. */
    atomic_uint failures;
    _Atomic(const char *) last_failure; /* Static text. */
};

/* Returns the key's bit in a bucket_set. It uses bits of the hash that decide neither the key's point on the
 * ring nor its ramp position. */
static inline uint64_t bucket_of(uint64_t key_hash) {
    return UINT64_C(1) << (key_hash >> 16 & 63);
}

void evidence_add_success(struct evidence *evidence, uint64_t bucket);
void evidence_add_failure(struct evidence *evidence, uint64_t bucket, const char *what);
void evidence_add_lateness(struct evidence *evidence, uint64_t bucket, bool is_ignored);
/* For every response, whatever its status. */
void evidence_add_answer(struct evidence *evidence, uint64_t bucket, bool was_late);

void evidence_forget_outcomes(struct evidence *evidence);
void evidence_forget_all(struct evidence *evidence);
