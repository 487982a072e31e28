/* The part of a pool's key space that each backend serves, given health, drains and ramps. */
#pragma once

#include "pool/roster.h"

/* What decides a backend's share. */
struct service_range {
    uint32_t from, to; /* The ramp positions that it serves. */
    /* Who takes the keys that no backend in service does: those with the highest value, unless that is 0. */
    enum { STANDS_IN_NEVER, STANDS_IN_AS_BACKUP, STANDS_IN_FIRST } stands_in;
};

/* All that decides a pool's shares, as it was at one moment. */
struct service_state {
    struct service_range *ranges; /* For each entry. */
    uint32_t earlier_from[EARLIER_WEIGHTS_MAX];
};

/* `state->ranges` must have room. */
void service_state_read(struct service_state *state, const struct roster *roster);

/* Writes a share for each entry. It may walk the whole ring, even several times; any thread may call it. */
void shares_compute(const struct roster *roster, const struct service_state *state, double *shares);
