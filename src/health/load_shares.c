/* The keys at one ramp position are divided, by weight, among the backends that serve that position. So a
 * backend's share is its weight over theirs, averaged over the positions that it serves. */
#include "health/load_shares.h"

#include <math.h>

/* Ramp positions are grouped into steps. */
enum { STEPS = 256, STEP = RAMP_END / STEPS };

/* Multiples of a backend's fair share. Past the limit, slow starts jump ahead until the overload is down to
 * the aim, which is lower since a ring's shares are not exact. */
static const double OVERLOAD_LIMIT = 2, OVERLOAD_AIM = 1.8;

/* Steps from `from` up to `to`. */
struct span {
    unsigned from, to;
};

/* The total weight of the backends in good standing that serve each step. Backups serve none. */
struct coverage {
    double weights[STEPS]; /* 0 where nobody does. Those keys go to any backend that is fit. */
    double fit_weight, backup_weight;
};

/* A band is the steps at which the weights of one lag apply: see roster_lag(). */
static struct span band_of(const struct roster *roster, size_t lag) {
    return (struct span){lag ? roster->earlier[lag - 1].from / STEP : 0,
                         lag < roster->earlier_count ? roster->earlier[lag].from / STEP : STEPS};
}

/* The steps of a band that the backend serves, rounded outward. */
static struct span span_of(const struct roster_entry *entry, struct span band) {
    unsigned from = entry->backend->serves_from, to = entry->backend->serves_to;
    struct span span = {LARGER(from / STEP, band.from), SMALLER((to + STEP - 1) / STEP, band.to)};
    return from < to && span.from < span.to && !entry->backup ? span : (struct span){0, 0};
}

static void measure(const struct roster *roster, struct coverage *coverage) {
    double weight_changes[STEPS + 1] = {0}, weight = 0;
    int count_changes[STEPS + 1] = {0}, count = 0;
    coverage->fit_weight = coverage->backup_weight = 0;
    for (size_t member = 0; member < roster->count; member++) {
        const struct roster_entry *entry = &roster->entries[member];
        if (entry->backend->standing != STANDING_GOOD)
            continue;
        if (backend_is_fit(entry->backend))
            *(entry->backup ? &coverage->backup_weight : &coverage->fit_weight) += entry->weight;
        for (size_t lag = 0; lag <= roster->earlier_count; lag++) {
            struct span span = span_of(entry, band_of(roster, lag));
            weight_changes[span.from] += roster_weight(roster, lag, member);
            weight_changes[span.to] -= roster_weight(roster, lag, member);
            count_changes[span.from]++;
            count_changes[span.to]--;
        }
    }
    for (unsigned step = 0; step < STEPS; step++) {
        count += count_changes[step];
        weight += weight_changes[step];
        coverage->weights[step] = count ? weight : 0;
    }
}

static double inverse(double weight) {
    return weight > 0 ? 1 / weight : 0;
}

void load_shares_update(const struct roster *roster) {
    struct coverage coverage;
    measure(roster, &coverage);
    double even = inverse(coverage.fit_weight);
    /* What one unit of weight gets: from serving all steps before each, and from those that nobody serves. */
    double served[STEPS + 1] = {0}, unserved = 0;
    for (unsigned step = 0; step < STEPS; step++) {
        served[step + 1] = served[step] + inverse(coverage.weights[step]) / STEPS;
        unserved += coverage.weights[step] > 0 ? 0 : even / STEPS;
    }
    for (size_t member = 0; member < roster->count; member++) {
        const struct roster_entry *entry = &roster->entries[member];
        double share = backend_is_fit(entry->backend) ? entry->weight * unserved : 0;
        for (size_t lag = 0; lag <= roster->earlier_count; lag++) {
            struct span span = span_of(entry, band_of(roster, lag));
            share += roster_weight(roster, lag, member) * (served[span.to] - served[span.from]);
        }
        if (entry->backup)
            share = entry->weight * inverse(coverage.backup_weight);
        entry->backend->load_share = share > 0 ? share : entry->weight * even;
    }
}

unsigned load_shares_least_ramp(const struct roster *roster) {
    struct coverage coverage;
    measure(roster, &coverage);
    /* The load of a backend that serves every step, as a multiple of its fair share. */
    double overload = 1, excess[STEPS];
    for (unsigned step = 0; step < STEPS; step++) {
        excess[step] = fmax(coverage.fit_weight * inverse(coverage.weights[step]) - 1, 0) / STEPS;
        overload += excess[step];
    }
    if (overload <= OVERLOAD_LIMIT * (1 + 1e-9))
        return 0;
    unsigned step = 0;
    while (overload > OVERLOAD_AIM && step < STEPS)
        overload -= excess[step++];
    return step * STEP;
}
