/* The part of a pool's key space that each backend serves, given health, drains and ramps. */
#pragma once

#include "pool/roster.h"

/* What decides a backend's share, as it was at one moment. */
struct service_range {
    uint32_t from, to; /* The ramp positions that it serves. */
    bool stands_in;    /* It takes the keys that no backend in service does. */
};

struct service_range service_range_of(const struct roster_entry *entry);

/* Writes a share for each entry. It walks the whole ring, perhaps several times; any thread may call it. */
void shares_compute(const struct roster *roster, const struct service_range *ranges, bool failover,
                    double *shares);
