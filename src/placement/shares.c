/* Each member's part of the circle.
 *
 * Measuring every arc of a large ring takes tens of milliseconds. So that is done once, with all members
 * serving. While only a few do not, just their arcs are looked up and given to their heirs. Lengths are exact
 * in a double, so both ways give the same result. */
#include <stdlib.h>
#include <string.h>

#include "placement/arcs.h"

enum { ARCS_MEASURED_PER_LOOKUP = 16 }; /* Roughly, in the same time. */

/* Flattened, so that the cursor stays in registers. */
__attribute__((flatten)) static void measure_arcs(const struct ringway_placement *placement,
                                                  const bool *serving, double *shares) {
    struct arcs arcs;
    memset(shares, 0, placement->count * sizeof *shares);
    if (!ringway_arcs_start(&arcs, placement, serving))
        return;
    while (arcs.end < 1) {
        double start = arcs.end;
        ringway_arcs_next(&arcs);
        shares[arcs.member] += arcs.end - start;
    }
}

/* NULL if memory runs out. Threads that ask at once may each measure, and the first result is kept. */
static const double *full_shares(const struct ringway_placement *placement) {
    double *kept = placement->full_shares;
    if (kept)
        return kept;
    double *shares = calloc(placement->count, sizeof *shares);
    if (!shares)
        return NULL;
    measure_arcs(placement, NULL, shares);
    if (!atomic_compare_exchange_strong(&((struct ringway_placement *)placement)->full_shares, &kept, shares))
        free(shares);
    return placement->full_shares;
}

/* The position of the last point of one circle before `at`, negative if that is a lap back. With `ranks`,
 * points of members that have left are stepped over. */
static int64_t position_before(const struct circle *circle, const uint64_t *at, const uint16_t *ranks) {
    int64_t lap = 0;
    for (size_t steps = 0; steps < circle->count; steps++) {
        if (at == circle->points) {
            at += circle->count;
            lap = -CIRCLE_LENGTH;
        }
        at--;
        if (!ranks || ranks[rank_of(*at)] != NO_RANK)
            return lap + (int64_t)(*at >> RANK_BITS);
    }
    return INT64_MIN;
}

/* Adds the arc that ends at a position to the next member that serves. */
static void pass_arc_on(const struct ringway_placement *placement, uint64_t point, const bool *serving,
                        double *shares) {
    struct cursor cursor = cursor_at(placement, with_rank(point, 0));
    int64_t start = position_before(&placement->circle, cursor.own, NULL);
    if (placement->base) {
        int64_t shared = position_before(&placement->base->circle, cursor.shared, placement->base_ranks);
        start = shared > start ? shared : start;
    }
    uint64_t next = cursor_peek(&cursor);
    if (next != point) /* Another member has the same position, and the arc. */
        return;
    for (; !serving[placement->members[rank_of(next)]]; next = cursor_peek(&cursor))
        cursor_pass(&cursor, next);
    shares[placement->members[rank_of(next)]] +=
        (double)((int64_t)(point >> RANK_BITS) - start) / (double)CIRCLE_LENGTH;
}

/* Returns false if memory runs out. */
static bool pass_share_on(const struct ringway_placement *placement, size_t rank, const bool *serving,
                          double *shares) {
    const struct entry *entry = &placement->entries[rank];
    const struct circle *largest = placement->base ? &placement->base->circle : &placement->circle;
    uint64_t *points = calloc(entry->point_count, sizeof *points);
    if (!points)
        return false;
    ringway_scheme_points(&placement->options, entry, points);
    for (size_t i = 0; i < entry->point_count; i++)
        __builtin_prefetch(guess(largest, points[i]));
    for (size_t i = 0; i < entry->point_count; i++)
        pass_arc_on(placement, with_rank(points[i], rank), serving, shares);
    shares[entry->member] = 0;
    free(points);
    return true;
}

/* The other algorithms have far fewer points. */
static bool are_few_out(const struct ringway_placement *placement, const bool *serving) {
    size_t all = 0, out = 0;
    for (const struct entry *entry = placement->entries; entry < placement->entries + placement->count;
         entry++) {
        all += entry->point_count;
        out += serving && !serving[entry->member] ? entry->point_count : 0;
    }
    return placement->options.algorithm == RINGWAY_RING && out * ARCS_MEASURED_PER_LOOKUP < all;
}

static bool derive_shares(const struct ringway_placement *placement, const bool *serving, double *shares) {
    const double *full = full_shares(placement);
    if (!full)
        return false;
    memcpy(shares, full, placement->count * sizeof *shares);
    for (size_t rank = 0; serving && rank < placement->count; rank++)
        if (!serving[placement->members[rank]] && !pass_share_on(placement, rank, serving, shares))
            return false;
    return true;
}

void ringway_circle_shares(const struct ringway_placement *placement, const bool *serving, double *shares) {
    if (!are_few_out(placement, serving) || !derive_shares(placement, serving, shares))
        measure_arcs(placement, serving, shares);
}
