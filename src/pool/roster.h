/* A pool's members at one moment, and the placement of keys on them. A change makes a new roster. */
#pragma once

#include "pool/endpoint.h"

struct roster_entry {
    struct backend *backend; /* Held by the endpoint. */
    struct endpoint *endpoint;
    double weight;
    bool drain;          /* As the config or the registry says. */
    const char *problem; /* Why it has no socket, or NULL. */
};

/* The options of a pool that decide who gets a request. A roster has a copy, since it outlives its config. */
struct admission_rules {
    struct ringway_bound bound;
    uint32_t max_inflight;
    bool failover, ramps, judges_outliers;
};

struct roster {
    refcount references;
    struct ringway_options options;
    struct ringway_placement *placement; /* Its members are the entries. */
    uint64_t fingerprint;
    struct admission_rules rules;
    atomic_size_t healthy_count; /* Of backends that are healthy and not draining. The control thread's. */
    struct roster_entry **by_name;
    size_t count;
    struct roster_entry entries[];
};

/* Members of `previous`, which may be NULL, keep their backends and, where nothing changed, their endpoints.
 * It may take long, and any thread may call it. */
struct roster *roster_new(const struct roster *previous, const struct member *members, size_t count,
                          const struct pool_config *pool, struct tls_context *tls);
struct roster *roster_hold(struct roster *roster);
/* Takes NULL. */
void roster_release(struct roster *roster);

/* NULL if there is none of that name. */
const struct roster_entry *roster_find(const struct roster *roster, const char *name);
