/* The keys at one ramp position are divided, by weight, among the backends that serve that position. So a
 * backend's share is its weight over theirs, averaged over the positions that it serves. */
#include "health/load_shares.h"

enum { STEPS = 256, STEP = RAMP_END / STEPS };

/* The steps that a backend serves, rounded outward. */
struct span {
    unsigned from, to;
};

/* Who serves each step. */
struct coverage {
    double weights[STEPS]; /* 0 where nobody does. Those keys go to any backend that is fit. */
    double fit_weight;
};

static struct span span_of(const struct backend *backend) {
    unsigned from = backend->serves_from, to = backend->serves_to;
    return from < to ? (struct span){from / STEP, (to + STEP - 1) / STEP} : (struct span){0, 0};
}

static void measure(const struct roster *roster, struct coverage *coverage) {
    double weight_changes[STEPS + 1] = {0}, weight = 0;
    int count_changes[STEPS + 1] = {0}, count = 0;
    coverage->fit_weight = 0;
    for (const struct roster_entry *entry = roster->entries; entry < roster->entries + roster->count;
         entry++) {
        struct span span = span_of(entry->backend);
        if (entry->backend->standing != STANDING_GOOD)
            continue;
        coverage->fit_weight += backend_is_fit(entry->backend) ? entry->weight : 0;
        weight_changes[span.from] += entry->weight;
        weight_changes[span.to] -= entry->weight;
        count_changes[span.from]++;
        count_changes[span.to]--;
    }
    for (unsigned step = 0; step < STEPS; step++) {
        count += count_changes[step];
        weight += weight_changes[step];
        coverage->weights[step] = count ? weight : 0;
    }
}

void load_shares_update(const struct roster *roster) {
    struct coverage coverage;
    measure(roster, &coverage);
    double even = coverage.fit_weight > 0 ? 1 / coverage.fit_weight : 0;
    double served[STEPS + 1] = {0}, unserved = 0; /* The shares of a unit of weight, the first summed up. */
    for (unsigned step = 0; step < STEPS; step++) {
        double weight = coverage.weights[step];
        served[step + 1] = served[step] + (weight > 0 ? 1 / weight / STEPS : 0);
        unserved += weight > 0 ? 0 : even / STEPS;
    }
    for (const struct roster_entry *entry = roster->entries; entry < roster->entries + roster->count;
         entry++) {
        struct span span = span_of(entry->backend);
        double share = served[span.to] - served[span.from] + (backend_is_fit(entry->backend) ? unserved : 0);
        entry->backend->load_share = entry->weight * (share > 0 ? share : even);
    }
}
