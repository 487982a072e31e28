/* Chooses the backend for a request. It does no I/O, reads no clock and changes nothing. */
#pragma once

#include "pool/demand.h"
#include "pool/pool.h"

struct pick {
    const struct roster_entry *entry; /* NULL if none can take it. */
    const char *refusal;              /* Then why. */
    uint32_t limit;                   /* The count in flight below which the backend takes it. */
    bool spilled;                     /* An earlier choice was in service, but too busy. */
    bool last_resort;                 /* None was healthy. */
    bool is_sample;                   /* It uses up one of the backend's samples. */
};

struct pick pick_backend(struct pool *pool, const struct roster *roster, const struct demand *demand);

/* The count in flight at which the backend's keys spill now, or UINT32_MAX. */
uint32_t pick_capacity(struct pool *pool, const struct roster *roster, const struct roster_entry *entry);
