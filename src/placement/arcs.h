/* A placement's circle, measured from 0 to 1, and the stretches that each member serves. Not for rendezvous.
 */
#pragma once

#include "placement/cursor.h"

double ringway_position_of(const struct ringway_placement *placement, const void *key, size_t length);
/* The owner of a position below 1. There must be a member. */
size_t ringway_owner_at(const struct ringway_placement *placement, double position);

struct arcs {
    double end;    /* Of the current arc, as a part of the circle. It starts where the last one ended. */
    size_t member; /* Who serves it. */

    const bool *serving;
    struct cursor cursor;
    size_t next_member;
    int64_t next_position; /* Of that member's point, on the unrolled circle. */
};

/* Stands before the first arc. `serving` is as for ringway_shares(). Returns false if no member serves. */
bool ringway_arcs_start(struct arcs *arcs, const struct ringway_placement *placement, const bool *serving);
/* Moves to the next arc, which may be empty. The last one ends at exactly 1. */
void ringway_arcs_next(struct arcs *arcs);
