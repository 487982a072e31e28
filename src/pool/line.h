/* Requests that wait for a place: briefly for their owner, or in the queue. Private to pool/, but for the
 * first function.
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

/* After the backend's count in flight has fallen. A waiter adds itself before it looks at that count, so one
 * of the two sees the other. */
static inline void line_offer_place(struct pool *pool, struct backend *backend) {
    if (backend->waiting || pool->queued_for_any)
        line_serve(pool, backend);
}

/* From admission.c. The first returns false if another thread took the place. */
bool admission_claim(const struct pick *pick);
void admission_give(struct ticket *ticket, struct endpoint *endpoint, struct pick_notes notes);
