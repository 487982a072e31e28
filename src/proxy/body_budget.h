/* The memory that all threads together may use for request bodies, and for the keys and texts taken
 * from them: the `body_memory` option. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/macros.h"

enum { SMALL_BODY_MAX = 64 * KIB };

void body_budget_set(uint64_t bytes);
uint64_t body_budget_used(void);

/* What an allocation of this size is charged. Small ones are free, so most requests cost nothing. */
static inline size_t body_budget_cost(size_t size) {
    return size > 4 * KIB ? size : 0;
}

/* Whether an allocation of this size would fit now. It reserves nothing. */
bool body_budget_admits(uint64_t size);
/* Charges for an allocation that grows. Returns false if there is no room, unless `may_overdraw`. Part of the
 * budget is reserved for allocations of up to SMALL_BODY_MAX. */
bool body_budget_grow(size_t from, size_t to, bool may_overdraw);
void body_budget_shrink(size_t from, size_t to);
