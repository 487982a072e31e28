/* Goes clockwise over a placement's points, those of its base among them, lap after lap. It must have one. */
#pragma once

#include "placement/internal.h"

struct cursor {
    const struct ringway_placement *placement;
    const uint64_t *own, *shared; /* The next point of each circle. */
    int64_t laps;
};

/* A point near the key. The index gives a short run of points, and as they are spread evenly, the key's next
 * bits tell where in the run to look. */
static inline const uint64_t *guess(const struct circle *circle, uint64_t key) {
    const uint32_t *run = &circle->index[key >> (64 - circle->index_bits)];
    uint64_t fraction = key << circle->index_bits >> 32;
    return circle->points + run[0] + ((run[1] - run[0]) * fraction >> 32);
}

/* The first point that is not before the key. Mostly one cache line of points is read. */
static inline const uint64_t *locate(const struct circle *circle, uint64_t key) {
    const uint64_t *point = guess(circle, key);
    while (*point < key)
        point++;
    while (point > circle->points && point[-1] >= key)
        point--;
    return point;
}

static inline struct cursor cursor_at(const struct ringway_placement *placement, uint64_t key) {
    const uint64_t *shared = placement->base ? locate(&placement->base->circle, key) : NULL;
    return (struct cursor){placement, locate(&placement->circle, key), shared, 0};
}

/* Steps over the points of members that have left. */
static inline uint64_t next_shared_point(struct cursor *cursor) {
    for (; cursor->shared && *cursor->shared != AFTER_LAST_POINT; cursor->shared++) {
        size_t rank = cursor->placement->base_ranks[rank_of(*cursor->shared)];
        if (rank != NO_RANK)
            return with_rank(*cursor->shared, rank);
    }
    return AFTER_LAST_POINT;
}

static inline uint64_t cursor_peek(struct cursor *cursor) {
    const struct ringway_placement *placement = cursor->placement;
    for (;;) {
        uint64_t shared = next_shared_point(cursor), point = shared < *cursor->own ? shared : *cursor->own;
        if (point != AFTER_LAST_POINT)
            return point;
        cursor->own = placement->circle.points;
        cursor->shared = placement->base ? placement->base->circle.points : NULL;
        cursor->laps++;
    }
}

/* Moves past what cursor_peek() gave. */
static inline void cursor_pass(struct cursor *cursor, uint64_t point) {
    bool is_own = point == *cursor->own;
    cursor->own += is_own;
    if (!is_own)
        cursor->shared++;
}
