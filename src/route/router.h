/* Finds the first route that matches a request. An index by host and path prefix skips most of the others. */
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

/* The first route that passes `test`, among those indexed under this host and a prefix of this path, which
 * must be in normal form. */
const struct route_config *router_find(const struct router *router, struct slice host, struct slice path,
                                       route_test *test, void *context);

/* Whether the route's `host` option matches this Host field. The same rule as router_find()'s. */
bool route_takes_host(const struct route_config *route, struct slice host);

/* shadows.c */
void warn_of_unreachable_routes(const struct config *config, struct faults *faults);
