/* Ramps cut the ramp positions into bands, within each of which a backend serves all its keys or none. A
 * key's ramp position is independent of its place on the ring, so a share is the mean over the bands. */
#include "admin/shares.h"

enum {
    FINEST_STEPS = 256,
    /* Each band costs a walk. If there are more, the ramps are rounded to coarser steps. */
    BANDS_MAX = 4,
};

struct service_range service_range_of(const struct roster_entry *entry) {
    const struct backend *backend = entry->backend;
    if (entry->problem)
        return (struct service_range){0};
    return (struct service_range){backend->serves_from, backend->serves_to, backend_is_fit(backend)};
}

static unsigned nearest_step(uint32_t position, unsigned steps) {
    return (position * steps + RAMP_END / 2) / RAMP_END;
}

/* Marks the steps at which a band ends, and returns how many there are. */
static unsigned mark_bands(const struct service_range *ranges, size_t count, unsigned steps, bool *ends) {
    memset(ends, 0, steps * sizeof *ends);
    ends[steps] = true;
    for (size_t i = 0; i < count; i++)
        ends[nearest_step(ranges[i].from, steps)] = ends[nearest_step(ranges[i].to, steps)] = true;
    unsigned bands = 0;
    for (unsigned step = 1; step <= steps; step++)
        bands += ends[step];
    return bands;
}

/* Marks who serves the band that ends at `end`. */
static void mark_serving(const struct service_range *ranges, size_t count, unsigned steps, unsigned end,
                         bool *serving) {
    bool any = false;
    for (size_t i = 0; i < count; i++) {
        serving[i] = nearest_step(ranges[i].from, steps) < end && end <= nearest_step(ranges[i].to, steps);
        any |= serving[i];
    }
    for (size_t i = 0; i < count && !any; i++)
        serving[i] = ranges[i].stands_in;
}

void shares_compute(const struct roster *roster, const struct service_range *ranges, bool failover,
                    double *shares) {
    size_t count = roster->count;
    bool ends[FINEST_STEPS + 1], *serving = memory_new(count, sizeof *serving);
    double *band_shares = memory_new(count, sizeof *band_shares);
    unsigned steps = FINEST_STEPS;
    while (mark_bands(ranges, count, steps, ends) > BANDS_MAX)
        steps /= 2;

    memset(shares, 0, count * sizeof *shares);
    for (unsigned start = 0, end = 1; end <= steps; end++) {
        if (!ends[end])
            continue;
        mark_serving(ranges, count, steps, end, serving);
        ringway_shares(roster->placement, failover ? serving : NULL, band_shares);
        for (size_t i = 0; i < count; i++)
            shares[i] += serving[i] ? band_shares[i] * (end - start) / steps : 0;
        start = end;
    }
    free(band_shares);
    free(serving);
}
