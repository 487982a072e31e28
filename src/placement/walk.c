/* Visits the circle's points in the order that a key prefers them.
 *
 * That is clockwise, except under haproxy, where the nearer of the two sides goes next. HAProxy removes a
 * dead server's points and takes the nearest that remains, which is the first that such a walk accepts. */
#include <string.h>

#include "placement/cursor.h"

struct walk {
    struct cursor ahead;
    const uint64_t *behind; /* The last point that was visited on that side. */
    uint64_t key;
    bool both_ways;
};

/* Only the part that the placement's members need is ever touched. */
struct rank_set {
    uint64_t words[(RINGWAY_MAX_MEMBERS + 63) / 64];
};

static void set_clear(struct rank_set *set, size_t count) {
    memset(set->words, 0, (count + 63) / 64 * sizeof *set->words);
}

static bool set_has(const struct rank_set *set, size_t rank) {
    return set->words[rank / 64] >> (rank % 64) & 1;
}

static void set_add(struct rank_set *set, size_t rank) {
    set->words[rank / 64] |= UINT64_C(1) << (rank % 64);
}

static inline struct walk walk_from(const struct ringway_placement *placement, uint64_t key) {
    struct cursor start = cursor_at(placement, key);
    return (struct walk){start, start.own, key, placement->options.algorithm == RINGWAY_HAPROXY};
}

/* Returns the rank of the next point's member. */
static inline size_t walk_step(struct walk *walk) {
    uint64_t next = cursor_peek(&walk->ahead);
    if (walk->both_ways) {
        const struct circle *circle = &walk->ahead.placement->circle;
        if (walk->behind == circle->points)
            walk->behind += circle->count;
        if (walk->key - with_rank(walk->behind[-1], 0) <= with_rank(next, 0) - walk->key)
            return rank_of(*--walk->behind);
    }
    cursor_pass(&walk->ahead, next);
    return rank_of(next);
}

/* Some member must be outside `passed`. */
static size_t walk_beyond(struct walk *walk, const struct rank_set *passed) {
    size_t rank;
    do
        rank = walk_step(walk);
    while (set_has(passed, rank));
    return rank;
}

/* Kept out of line, so that a request that its owner takes pays nothing for the set. */
__attribute__((noinline)) static size_t find_further(const struct ringway_placement *placement, uint64_t key,
                                                     ringway_filter *accept, void *context) {
    struct walk walk = walk_from(placement, key);
    struct rank_set refused;
    set_clear(&refused, placement->count);
    set_add(&refused, walk_step(&walk));

    for (size_t steps = 0; steps < placement->count; steps++) {
        size_t rank = walk_step(&walk);
        if (set_has(&refused, rank))
            continue;
        if (accept(placement->members[rank], context))
            return placement->members[rank];
        set_add(&refused, rank);
    }

    /* Meeting every member could take the whole circle, so ask the rest now, and walk on only to choose. */
    size_t accepted = 0, found = RINGWAY_NONE;
    for (size_t rank = 0; rank < placement->count; rank++) {
        if (set_has(&refused, rank) || !accept(placement->members[rank], context)) {
            set_add(&refused, rank);
        } else {
            found = placement->members[rank];
            accepted++;
        }
    }
    return accepted > 1 ? placement->members[walk_beyond(&walk, &refused)] : found;
}

size_t ringway_walk_owner(const struct ringway_placement *placement, uint64_t key) {
    struct walk walk = walk_from(placement, key);
    return placement->members[walk_step(&walk)];
}

size_t ringway_walk_find(const struct ringway_placement *placement, uint64_t key, ringway_filter *accept,
                         void *context) {
    size_t owner = ringway_walk_owner(placement, key);
    return accept(owner, context) ? owner : find_further(placement, key, accept, context);
}

void ringway_walk_order(const struct ringway_placement *placement, uint64_t key, size_t *choices,
                        size_t wanted) {
    struct walk walk = walk_from(placement, key);
    struct rank_set chosen;
    set_clear(&chosen, placement->count);
    for (size_t i = 0; i < wanted; i++) {
        size_t rank = walk_beyond(&walk, &chosen);
        set_add(&chosen, rank);
        choices[i] = placement->members[rank];
    }
}
