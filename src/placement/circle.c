/* Builds the sorted points and their index.
 *
 * Points that must be computed are written to the tail of the array and sorted there. Those that an earlier
 * placement already has are then merged in from the front. So a build needs little more than the result. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "placement/internal.h"

enum {
    PART_BITS = 8,
    PART_COUNT = 1 << PART_BITS,
    POINTS_PER_INDEX_SLOT = 16, /* Up to twice this. Few enough to guess among, and the index stays small. */
    HUGE_PAGE_SIZE = 2 << 20,
};

/* The base-2 logarithm, rounded down, and at least 1. */
static unsigned bits_for(size_t count) {
    return 63 - (unsigned)__builtin_clzll(count | 2);
}

static size_t part_of(uint64_t point) {
    return point >> (64 - PART_BITS);
}

/* Groups points by their top bits, in place. Returns the size of the largest part. */
static size_t split_into_parts(uint64_t *points, size_t count, size_t ends[PART_COUNT]) {
    size_t next[PART_COUNT], largest = 0;
    memset(ends, 0, PART_COUNT * sizeof *ends);
    for (size_t i = 0; i < count; i++)
        ends[part_of(points[i])]++;
    for (size_t part = 0, total = 0; part < PART_COUNT; part++) {
        largest = ends[part] > largest ? ends[part] : largest;
        next[part] = total;
        ends[part] = total += ends[part];
    }

    /* Each swap puts one point in its part. Moving on, and not following the point that came back, keeps
     * the swaps independent, so that their cache misses overlap. */
    for (size_t placed = 0; placed < count;)
        for (size_t part = 0; part < PART_COUNT; part++)
            for (size_t i = next[part]; i < ends[part]; i++, placed++) {
                uint64_t point = points[i];
                size_t home = next[part_of(point)]++;
                points[i] = points[home];
                points[home] = point;
            }
    return largest;
}

/* Positions are spread evenly, so a counting sort on their next bits leaves little for insertion to do. */
static void sort_part(uint64_t *points, size_t count, uint64_t *spare, uint32_t *starts) {
    unsigned bits = bits_for(count) + 1, shift = 64 - bits;
    size_t bins = (size_t)1 << bits;
    memset(starts, 0, (bins + 1) * sizeof *starts);
    for (size_t i = 0; i < count; i++)
        starts[(points[i] << PART_BITS >> shift) + 1]++;
    for (size_t bin = 1; bin < bins; bin++)
        starts[bin] += starts[bin - 1];
    for (size_t i = 0; i < count; i++)
        spare[starts[points[i] << PART_BITS >> shift]++] = points[i];

    for (size_t i = 0; i < count; i++) {
        size_t at = i;
        for (; at > 0 && points[at - 1] > spare[i]; at--)
            points[at] = points[at - 1];
        points[at] = spare[i];
    }
}

static bool sort_points(uint64_t *points, size_t count) {
    size_t ends[PART_COUNT];
    size_t room = split_into_parts(points, count, ends) + 2;
    uint64_t *spare = calloc(room, sizeof *spare);
    uint32_t *starts = calloc(2 * room + 1, sizeof *starts);
    bool allocated = spare && starts;
    for (size_t part = 0, start = 0; allocated && part < PART_COUNT; start = ends[part++])
        sort_part(points + start, ends[part] - start, spare, starts);
    free(spare);
    free(starts);
    return allocated;
}

/* Writes the points that are neither shared nor copied, to stop at `end`, and returns their start. */
static uint64_t *compute_new_points(const struct ringway_placement *placement, const uint16_t *copied_ranks,
                                    size_t copied_count, uint64_t *end) {
    for (size_t rank = 0, at = 0; rank < placement->count; rank++) {
        const struct entry *entry = &placement->entries[rank];
        while (at < copied_count && (copied_ranks[at] == NO_RANK || copied_ranks[at] < rank))
            at++;
        if (entry->is_in_base || (at < copied_count && copied_ranks[at] == rank))
            continue;
        end -= entry->point_count;
        ringway_scheme_points(&placement->options, entry, end);
        for (size_t i = 0; i < entry->point_count; i++)
            end[i] |= rank;
    }
    return end;
}

/* Writes a point, and notes it in the index while it is at hand: another pass would go to memory again. */
static inline void append_point(struct circle *circle, uint64_t point) {
    circle->points[circle->count++] = point;
    circle->index[(point >> (64 - circle->index_bits)) + 1] = (uint32_t)circle->count;
}

/* Ranks follow names in both placements, so renumbered points stay sorted. The writing never overtakes
 * `added`, which is the tail of the same array. */
static void merge_points(const struct circle *circle, const uint64_t *added, const struct circle *old,
                         const uint16_t *new_ranks) {
    struct circle merged = {
        .points = circle->points, .index = circle->index, .index_bits = circle->index_bits};
    for (size_t i = 0, count = old->count; i < count; i++) {
        uint64_t rank = new_ranks[rank_of(old->points[i])];
        if (rank == NO_RANK)
            continue;
        uint64_t point = with_rank(old->points[i], rank);
        while (*added < point)
            append_point(&merged, *added++);
        append_point(&merged, point);
    }
    while (merged.count < circle->count)
        append_point(&merged, *added++);

    for (size_t slot = 1; slot <= (size_t)1 << merged.index_bits; slot++)
        if (merged.index[slot] == 0)
            merged.index[slot] = merged.index[slot - 1];
}

/* Only a mapping of whole huge pages is aligned to them. */
static size_t mapping_size(const struct circle *circle) {
    size_t size = (circle->count + 1) * sizeof *circle->points;
    return size < HUGE_PAGE_SIZE ? size : (size + HUGE_PAGE_SIZE - 1) / HUGE_PAGE_SIZE * HUGE_PAGE_SIZE;
}

/* A mapping of its own returns to the system when the ring is replaced. Huge pages spare a build most of its
 * page faults, and a lookup its TLB miss; small ones are cheapest when they are all taken at once. */
static uint64_t *map_points(const struct circle *circle) {
    size_t size = mapping_size(circle);
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (size < HUGE_PAGE_SIZE ? MAP_POPULATE : 0);
    uint64_t *words = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (words == MAP_FAILED)
        return NULL;
    if (size >= HUGE_PAGE_SIZE)
        madvise(words, size, MADV_HUGEPAGE);
    return words;
}

bool ringway_circle_build(struct ringway_placement *placement, const struct ringway_placement *old,
                          const uint16_t *new_ranks) {
    struct circle *circle = &placement->circle;
    for (const struct entry *entry = placement->entries; entry < placement->entries + placement->count;
         entry++)
        circle->count += entry->is_in_base ? 0 : entry->point_count;
    circle->index_bits = bits_for(circle->count / POINTS_PER_INDEX_SLOT);
    circle->index = calloc(((size_t)1 << circle->index_bits) + 1, sizeof *circle->index);
    circle->points = map_points(circle);
    if (!circle->index || !circle->points)
        return false;

    uint64_t *end = circle->points + circle->count;
    *end = AFTER_LAST_POINT;
    uint64_t *added = compute_new_points(placement, new_ranks, old->count, end);
    if (!sort_points(added, (size_t)(end - added)))
        return false;
    merge_points(circle, added, &old->circle, new_ranks);
    return true;
}

void ringway_circle_free(struct circle *circle) {
    if (circle->points)
        munmap(circle->points, mapping_size(circle));
    free(circle->index);
}
