/* What a config says of requests, and where they are counted. All threads share it, and it does not change
 * once it is in use. */
#pragma once

#include "pool/pool.h"
#include "proxy/coding.h"
#include "route/plan.h"

/* One thread's counts for the routes of one name. */
struct route_counts {
    alignas(CACHE_LINE) counter responses[STATUS_CLASSES];
    counter limited;
};

/* It lasts for as long as its name is in the config. */
struct route_tally {
    refcount references;
    struct route_counts threads[];
};

struct named_route {
    const struct route_config *route;
    struct route_tally *tally;
};

struct routing {
    refcount references;
    struct config *config;
    struct router *router;
    struct route_tally **tallies; /* For each route; NULL for one with no name. */
    struct named_route *named;    /* One route of each name, sorted by that. */
    size_t named_count;
    struct pool *pools[]; /* For each of the config's. */
};

/* Takes over `config`. The caller sets each pool, and the routing takes over those references too. */
struct routing *routing_new(struct config *config);
/* Before it is used. The counts of `earlier`, which may be NULL, go on under the same names. */
void routing_start_counting(struct routing *routing, const struct routing *earlier);
struct routing *routing_hold(struct routing *routing);
void routing_release(struct routing *routing);

/* Plans for a request whose body is there, as it was sent. With a `limit` of JSON_BODY_MAX, one that decodes
 * to more counts as empty. There is a plan only if the result is DECODED. */
enum decoding routing_plan(const struct routing *routing, struct plan *plan, struct request_facts facts,
                           size_t limit);

/* The calling thread's, for a route that has a name. */
static inline struct route_counts *routing_counts(const struct routing *routing,
                                                  const struct route_config *route) {
    return &routing->tallies[route - routing->config->routes.items]->threads[thread_index];
}
