#include "placement/arcs.h"

#include "placement/internal.h"

double ringway_position_of(const struct ringway_placement *placement, const void *key, size_t length) {
    return (double)ringway_scheme_key(&placement->options, key, length) * 0x1p-64;
}

size_t ringway_owner_at(const struct ringway_placement *placement, double position) {
    return ringway_walk_owner(placement, (uint64_t)(position * (double)CIRCLE_LENGTH) << RANK_BITS);
}

static size_t member_at(const struct arcs *arcs) {
    return arcs->placement->members[rank_of(arcs->placement->circle.points[arcs->at])];
}

static int64_t position_at(const struct arcs *arcs) {
    return arcs->lap + (int64_t)(arcs->placement->circle.points[arcs->at] >> RANK_BITS);
}

static bool is_serving(const struct arcs *arcs) {
    return !arcs->serving || arcs->serving[member_at(arcs)];
}

bool ringway_arcs_start(struct arcs *arcs, const struct ringway_placement *placement, const bool *serving) {
    /* The last point comes first, a lap early: under haproxy its arc may reach past zero. */
    *arcs = (struct arcs){.placement = placement, .serving = serving, .lap = -CIRCLE_LENGTH};
    for (arcs->at = placement->circle.count; arcs->at-- > 0;)
        if (is_serving(arcs))
            return true;
    return false;
}

void ringway_arcs_next(struct arcs *arcs) {
    int64_t end = position_at(arcs);
    arcs->member = member_at(arcs);
    do {
        if (++arcs->at == arcs->placement->circle.count) {
            arcs->at = 0;
            arcs->lap += CIRCLE_LENGTH;
        }
    } while (!is_serving(arcs));

    if (arcs->placement->options.algorithm == RINGWAY_HAPROXY)
        end = (end + position_at(arcs)) / 2;
    if (end > 0)
        arcs->end = end < CIRCLE_LENGTH ? (double)end / (double)CIRCLE_LENGTH : 1;
}
