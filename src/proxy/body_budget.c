#include "proxy/body_budget.h"

#include <stdatomic.h>

enum { RESERVED_FOR_SMALL = 8 }; /* An eighth of the budget. */

static atomic_uint_least64_t limit, used;

void body_budget_set(uint64_t bytes) {
    limit = bytes;
}

uint64_t body_budget_used(void) {
    return used;
}

static uint64_t limit_for(uint64_t size) {
    uint64_t whole = limit;
    return size > SMALL_BODY_MAX ? whole - whole / RESERVED_FOR_SMALL : whole;
}

bool body_budget_admits(uint64_t size) {
    return !body_budget_cost(size) || used + size <= limit_for(size);
}

bool body_budget_grow(size_t from, size_t to, bool may_overdraw) {
    size_t cost = body_budget_cost(to) - body_budget_cost(from);
    if (!cost)
        return true;
    uint64_t before = used;
    do {
        if (!may_overdraw && before + cost > limit_for(to))
            return false;
    } while (!atomic_compare_exchange_weak(&used, &before, before + cost));
    return true;
}

void body_budget_shrink(size_t from, size_t to) {
    if (body_budget_cost(from))
        used -= body_budget_cost(from) - body_budget_cost(to);
}
