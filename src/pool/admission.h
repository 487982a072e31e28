/* How a request gets its place at a backend, tells how it fared there, and gives the place back. */
#pragma once

#include "pool/pick.h"

/* A request's place at a backend. It stays on one thread. Set `on_turn` and zero the rest. */
struct ticket {
    /* Ends a wait, from the loop. The ticket then has an endpoint or a refusal. */
    void (*on_turn)(struct ticket *ticket);

    struct pool *pool;
    struct endpoint *endpoint; /* NULL unless it was admitted. Held until ticket_close(). */
    const char *refusal;       /* Why it was not. */
    struct pick_notes notes;
    bool holds_place; /* It is included in its backend's count in flight. */
    bool is_idle, is_late, is_answered, is_success;
    bool awaits_body; /* In a pool of LLM servers, until its first token. */
    const struct prompt *prompt;
    struct backlog_entry backlog; /* While it awaits the body. */
    uint64_t bucket;              /* Of its key, for the backend's evidence; 0 if it is to give none. */
    uint64_t since_us;            /* When it began to wait, and then when it was admitted. */
    uint64_t waited_us;
    struct waiter *waiter; /* While it waits. */
};

enum admission { ADMITTED, WAITING, REFUSED };

/* What the demand points to must not change while the ticket waits. */
enum admission pool_acquire(struct pool *pool, const struct demand *demand, struct ticket *ticket);
/* A place at that backend, whatever its state and load, for a broadcast. */
void pool_acquire_at(struct pool *pool, const struct roster_entry *entry, struct ticket *ticket);
/* Places the waiters again, after a change to the roster or to a backend's state. Any thread may call it. */
void pool_reconsider(struct pool *pool, const struct roster *roster);

/* The first byte of the body has come for a ticket that awaits it. */
void ticket_note_body(struct ticket *ticket);
/* An idle ticket keeps its place under max_inflight, but adds nothing to the load that the bound limits. */
void ticket_set_idle(struct ticket *ticket, bool is_idle);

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
