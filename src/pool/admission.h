/* How a request gets its place at a backend, tells how it fared there, and gives the place back. */
#pragma once

#include "pool/demand.h"
#include "pool/pool.h"

/* A request's place at a backend. It starts zeroed, and stays on one thread. */
struct ticket {
    struct pool *pool;
    struct endpoint *endpoint;            /* NULL unless it was admitted. Held until ticket_close(). */
    const char *refusal;                  /* Why it was not. */
    uint64_t bucket;                      /* Of its key, for the backend's evidence. */
    bool spilled, last_resort, is_sample; /* As for a pick. */
    bool holds_place;                     /* It is included in its backend's count in flight. */
    bool is_late;
};

enum admission { ADMITTED, REFUSED };

enum admission pool_acquire(struct pool *pool, const struct demand *demand, struct ticket *ticket);

/* These three feed the backend's counters and its health. A request may fail after its response began. */
void ticket_note_response(struct ticket *ticket, unsigned status);
/* `what` is static text. With `counts_for_health` it is held against the backend. */
void ticket_note_failure(struct ticket *ticket, const char *what, bool counts_for_health);
/* A request that was sent at that time has gone unanswered for long. */
void ticket_note_lateness(struct ticket *ticket, uint64_t sent_ms);

/* Frees its place. A tunnel does that when it begins, and keeps its endpoint. */
void ticket_release(struct ticket *ticket);
/* Takes a ticket in any state. */
void ticket_close(struct ticket *ticket);

static inline struct backend_counters *ticket_counters(const struct ticket *ticket) {
    return &ticket->endpoint->backend->counters[thread_index];
}
