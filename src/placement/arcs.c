#include "placement/arcs.h"

double ringway_position_of(const struct ringway_placement *placement, const void *key, size_t length) {
    return (double)ringway_scheme_key(&placement->options, key, length) * 0x1p-64;
}

size_t ringway_owner_at(const struct ringway_placement *placement, double position) {
    return ringway_walk_owner(placement, (uint64_t)(position * (double)CIRCLE_LENGTH) << RANK_BITS);
}

/* Makes that point's arc the next, and returns whether its member serves. */
static bool stand_at(struct arcs *arcs, uint64_t point, int64_t lap) {
    arcs->next_member = arcs->cursor.placement->members[rank_of(point)];
    arcs->next_position = lap * CIRCLE_LENGTH + (int64_t)(point >> RANK_BITS);
    return !arcs->serving || arcs->serving[arcs->next_member];
}

/* It starts a lap early, since under haproxy the last point's arc may reach past zero. */
bool ringway_arcs_start(struct arcs *arcs, const struct ringway_placement *placement, const bool *serving) {
    *arcs = (struct arcs){.serving = serving, .cursor = cursor_at(placement, 0)};
    bool needs_last = placement->options.algorithm == RINGWAY_HAPROXY;
    for (size_t at = needs_last ? placement->circle.count : placement->count; at-- > 0;)
        if (stand_at(arcs, needs_last ? placement->circle.points[at] : with_rank(0, at), -1))
            return true;
    return false;
}

void ringway_arcs_next(struct arcs *arcs) {
    int64_t end = arcs->next_position;
    arcs->member = arcs->next_member;
    for (bool serves = false; !serves;) {
        uint64_t point = cursor_peek(&arcs->cursor);
        cursor_pass(&arcs->cursor, point);
        serves = stand_at(arcs, point, arcs->cursor.laps);
    }

    if (arcs->cursor.placement->options.algorithm == RINGWAY_HAPROXY)
        end = (end + arcs->next_position) / 2;
    if (end > 0)
        arcs->end = end < CIRCLE_LENGTH ? (double)end / (double)CIRCLE_LENGTH : 1;
}
