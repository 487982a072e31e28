/* One worker's proxy: the service that turns each stream from a client into an exchange. */
#pragma once

#include "http/client.h"
#include "pool/pool.h"
#include "proxy/access_log.h"
#include "proxy/router.h"

/* What a config says of requests. It never changes, and all threads share it. */
struct routing {
    refcount references;
    struct config *config;
    struct router *router;
    struct pool *pools[]; /* For each of the config's. */
};

/* Takes over `config`. The caller sets each pool, and the routing takes over those references too. */
struct routing *routing_new(struct config *config);
struct routing *routing_hold(struct routing *routing);
void routing_release(struct routing *routing);

/* One worker's hold on a routing, counted without atomics. */
struct routing_lease {
    struct routing *routing;
    size_t users;
};

void routing_lease_release(struct routing_lease *lease);

struct proxy {
    struct service service;
    struct routing_lease *lease;
    struct access_log access_log;
    counter unrouted[STATUS_CLASSES]; /* Responses to requests that reached no pool. */
    counter bodies_refused;
};

/* The caller sets the service's `on_client_closed`. */
void proxy_init(struct proxy *proxy);
/* New requests follow `routing`, and every pick from now on uses `rosters`, one for each pool. */
void proxy_configure(struct proxy *proxy, struct routing *routing, struct roster *const *rosters,
                     struct writer *access_log);
/* Once no client is left. */
void proxy_close(struct proxy *proxy);
