/* A pool's line holds the requests that wait for a place: briefly for their key's owner, which is at its load
 * bound, or in the queue, because of max_inflight. Private to pool/, except line_open_thread().
 *
 * Whichever thread frees a place picks for the oldest waiter, claims its place, and wakes it on its own
 * thread. The lock is taken only where someone waits. */
#pragma once

#include "io/mailbox.h"
#include "pool/admission.h"

/* Once on each thread whose requests may wait. */
void line_open_thread(struct mailbox *mailbox);

/* Returns false, with the ticket's refusal set, if the queue is full. `patience_ms` limits a wait for an
 * owner. */
bool line_join(struct ticket *ticket, const struct demand *demand, const struct pick *pick,
               uint64_t patience_ms);
void line_leave(struct ticket *ticket);
void line_serve(struct pool *pool, struct backend *backend);

/* Call it after lowering the backend's load. A new waiter joins the line before it reads that load, so either
 * it sees the free place or this sees the waiter. */
static inline void line_offer_place(struct pool *pool, struct backend *backend) {
    if (backend->waiting || pool->queued_for_any)
        line_serve(pool, backend);
}

/* Defined in admission.c. admission_claim() returns false if another thread took the place. */
bool admission_claim(const struct pick *pick);
void admission_give(struct ticket *ticket, struct endpoint *endpoint, struct pick_notes notes);
