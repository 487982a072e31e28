/* Finds the first route that matches a request, in a time that does not grow with the number of routes. */
#pragma once

#include "config/config.h"

struct router;

/* `config` must outlive it. */
struct router *router_new(const struct config *config);
void router_free(struct router *router);
/* `host` may have a port, and `path` has no query. NULL if no route matches. */
const struct route_config *router_match(const struct router *router, struct slice host, struct slice path);
