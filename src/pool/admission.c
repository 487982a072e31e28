#include "pool/admission.h"

#include "pool/pick.h"

/* Returns false if another thread was first. */
static bool claim(const struct pick *pick) {
    struct backend *backend = pick->entry->backend;
    for (unsigned seen = backend->inflight; seen < pick->limit;) {
        if (atomic_compare_exchange_weak(&backend->inflight, &seen, seen + 1)) {
            if (pick->is_sample)
                backend->samples--;
            return true;
        }
    }
    return false;
}

enum admission pool_acquire(struct pool *pool, const struct demand *demand, struct ticket *ticket) {
    struct pool_slot *slot = pool_slot(pool);
    struct pick pick;
    do
        pick = pick_backend(pool, slot->roster, demand);
    while (pick.entry && !claim(&pick));
    ticket->pool = pool;
    ticket->refusal = pick.refusal;
    if (!pick.entry)
        return REFUSED;

    ticket->endpoint = endpoint_enter(pick.entry->endpoint);
    ticket->bucket = bucket_of(demand->hash);
    ticket->spilled = pick.spilled;
    ticket->last_resort = pick.last_resort;
    ticket->is_sample = pick.is_sample;
    ticket->holds_place = true;
    counter_add(&slot->inflight, 1);
    counter_add(&ticket_counters(ticket)->requests, 1);
    if (!demand->key.length)
        slot->next_keyless = (size_t)(pick.entry - slot->roster->entries) + 1;
    return ADMITTED;
}

void ticket_release(struct ticket *ticket) {
    if (!ticket->holds_place)
        return;
    ticket->holds_place = false;
    ticket->endpoint->backend->inflight--;
    counter_add(&pool_slot(ticket->pool)->inflight, -1);
}

void ticket_close(struct ticket *ticket) {
    ticket_release(ticket);
    if (ticket->endpoint)
        endpoint_leave(ticket->endpoint);
    ticket->endpoint = NULL;
}
