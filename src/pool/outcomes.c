/* How a request fared at its backend, as counters and as evidence for outlier ejection. */
#include "base/deadline.h"
#include "pool/admission.h"

static void store_if_changed(atomic_uint_least64_t *time_ms) {
    if (atomic_load_explicit(time_ms, memory_order_relaxed) != clock_now_ms())
        atomic_store_explicit(time_ms, clock_now_ms(), memory_order_relaxed);
}

/* Returns the backend's evidence, or NULL if the pool does not judge its backends. */
static struct evidence *note_trouble(const struct ticket *ticket) {
    struct pool *pool = ticket->pool;
    if (!pool_slot(pool)->roster->rules.judges_outliers || !ticket->bucket)
        return NULL;
    store_if_changed(&pool->troubled_ms);
    if (!pool->collects_evidence && !atomic_exchange(&pool->collects_evidence, true))
        ticket->endpoint->backend->alarm();
    return &ticket->endpoint->backend->evidence;
}

static void add_failure(const struct ticket *ticket, const char *what) {
    struct evidence *evidence = note_trouble(ticket);
    if (evidence)
        evidence_add_failure(evidence, ticket->bucket, what);
}

/* NULL for a status that says nothing against the backend. 501 and 505 are about the request. */
static const char *status_as_failure(unsigned status) {
    static const char *const texts[] = {"status 500", NULL, "status 502", "status 503", "status 504", NULL};
    return status < 500 ? NULL : status - 500 < COUNT_OF(texts) ? texts[status - 500] : "a 5xx status";
}

void ticket_note_response(struct ticket *ticket, unsigned status) {
    struct backend *backend = ticket->endpoint->backend;
    const char *failure = status_as_failure(status);
    counter_add(&ticket_counters(ticket)->responses[status_class(status)], 1);
    ticket->is_answered = true;
    ticket->is_success = status < 300;
    if (!ticket->bucket)
        return;
    counter_set(&ticket_counters(ticket)->answered_ms, clock_now_ms());
    if (ticket->is_late)
        store_if_changed(&ticket->pool->answered_late_ms);
    if (failure)
        add_failure(ticket, failure);
    if (!ticket->pool->collects_evidence)
        return;
    evidence_add_answer(&backend->evidence, ticket->bucket, ticket->is_late);
    if (failure)
        return;
    evidence_add_success(&backend->evidence, ticket->bucket);
    if (ticket->notes.is_sample)
        backend->samples++;
}

void ticket_note_failure(struct ticket *ticket, const char *what, bool counts_for_health) {
    counter_add(&ticket_counters(ticket)->failures, 1);
    if (counts_for_health)
        add_failure(ticket, what);
}

void ticket_note_lateness(struct ticket *ticket, uint64_t sent_ms) {
    struct evidence *evidence = ticket->is_late ? NULL : note_trouble(ticket);
    ticket->is_late = true;
    if (!evidence)
        return;
    evidence_add_lateness(evidence, ticket->bucket,
                          backend_answered_ms(ticket->endpoint->backend) <= sent_ms);
    store_if_changed(&evidence->late_ms);
}
