/* Chooses the backend for a request: the key's first choice that is in service, untried and within its bound.
 */
#pragma once

#include "pool/pool.h"

struct pick_request {
    struct pool *pool;
    const struct pool_config *config;
    const struct roster *roster;
    struct slice key;      /* Empty for a keyless request. */
    const uint64_t *tried; /* The ids of backends that have failed it. */
    size_t tried_count;
    const struct roster_entry *signed_in; /* Where its client is signed in, or NULL. */
};

struct pick {
    const struct roster_entry *entry; /* NULL if none can take it. */
    const char *refusal;              /* Then why. */
    bool spilled;                     /* An earlier choice was in service, but too busy. */
    bool last_resort;                 /* None was in service. */
    uint32_t limit;                   /* The count in flight below which the backend takes it. */
};

/* What pick_backend() would do now. It changes nothing. */
struct pick pick_preview(const struct pick_request *request);
/* Counts the request as in flight to the backend, until pick_release() on the same thread. */
struct pick pick_backend(const struct pick_request *request);
void pick_release(struct pool *pool, struct backend *backend);

/* The count in flight at which the backend's keys spill now, or UINT32_MAX. */
uint32_t pick_capacity(const struct pick_request *request, const struct roster_entry *entry);
