/* Finds the first route that matches a request. Only those are looked at that its host and the start of its
 * path leave possible. */
#pragma once

#include "route/view.h"

struct router;
struct faults;

/* `config` must outlive it. */
struct router *router_new(const struct config *config);
void router_free(struct router *router);
/* NULL if no route matches. The view is left with the route's captures, or with an obstacle. */
const struct route_config *router_match(const struct router *router, struct request_view *view);

typedef bool route_test(const struct route_config *route, void *context);

/* The first route that passes the test, of those that are for this host and may be for this normal path. */
const struct route_config *router_find(const struct router *router, struct slice host, struct slice path,
                                       route_test *test, void *context);

/* shadows.c */
void warn_of_unreachable_routes(const struct config *config, struct faults *faults);
