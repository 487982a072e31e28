/* Rate limits. One table of a fixed size holds every key of every limit, so workers share it and it outlives
 * a reload. */
#pragma once

#include "route/view.h"

/* A hash of the limit and the request's key; never 0. */
uint64_t rate_limit_key(const struct rate_limit_config *limit, struct request_view *view);
/* Counts a request and returns 0, or returns how many nanoseconds the key must wait. */
uint64_t rate_limit_pass(const struct rate_limit_config *limit, uint64_t key, uint64_t now_ns);
/* The same, without counting. */
uint64_t rate_limit_wait(uint64_t key, uint64_t now_ns);
