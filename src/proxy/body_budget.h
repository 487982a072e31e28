/* The memory that all threads together may use for request bodies, and for what is made of them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/macros.h"

enum { SMALL_BODY_MAX = 64 * KIB };

void body_budget_set(uint64_t bytes);
uint64_t body_budget_used(void);

/* What a piece of memory of this size counts as. One no larger than a head is free. */
static inline size_t body_budget_cost(size_t size) {
    return size > 4 * KIB ? size : 0;
}

/* Whether a piece of this size could be had now. */
bool body_budget_admits(uint64_t size);
/* Charges for a piece that grows from one size to another. Returns false, unless `may_overdraw`, if there is
 * no room. A part of the budget is kept for small pieces. */
bool body_budget_grow(size_t from, size_t to, bool may_overdraw);
void body_budget_shrink(size_t from, size_t to);
