#include "cli/modulo.h"

#include <assert.h>
#include <math.h>

#include "base/memory.h"

enum {
    SLOTS_PER_WEIGHT = 1000 /* Before common factors are taken out. */
};

struct span {
    uint64_t start, length;
};

static uint64_t common_divisor(uint64_t a, uint64_t b) {
    while (b) {
        uint64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* Gives each member its slots, and returns how many there are. */
static uint64_t lay_out(const struct preview *side, struct span *spans) {
    uint64_t divisor = 0, total = 0;
    for (size_t i = 0; i < side->count; i++) {
        spans[i].length = (uint64_t)fmax(round(side->members[i].weight * SLOTS_PER_WEIGHT), 1);
        divisor = common_divisor(spans[i].length, divisor);
    }
    for (size_t i = 0; i < side->count; i++) {
        spans[i] = (struct span){total, spans[i].length / divisor};
        total += spans[i].length;
    }
    return total;
}

/* How many pairs, of a slot from each span, are equal modulo `period`. */
static double congruent_pairs(struct span a, struct span b, uint64_t period) {
    uint64_t laps_a = a.length / period, rest_a = a.length % period, rest_b = b.length % period;
    uint64_t laps_b = b.length / period;
    /* The two remainders are ranges modulo `period`, of which the first starts at 0. */
    uint64_t start = (b.start % period + period - a.start % period) % period, end = start + rest_b;
    uint64_t overlap = (start < rest_a ? SMALLER(end, rest_a) - start : 0) +
                       (end > period ? SMALLER(end - period, rest_a) : 0);
    return (double)laps_a * (double)b.length + (double)laps_b * (double)rest_a + (double)overlap;
}

/* By the Chinese remainder theorem, a hash's old and new slots are equal modulo the common divisor of the two
 * slot counts, and all such pairs are as likely. Unrelated hashes may give any pair. */
double modulo_moved(const struct moves *moves, bool same_keys) {
    struct span *old = memory_new(moves->sides[OLD].count, sizeof *old);
    struct span *new = memory_new(moves->sides[NEW].count, sizeof *new);
    uint64_t old_slots = lay_out(&moves->sides[OLD], old), new_slots = lay_out(&moves->sides[NEW], new);
    uint64_t period = same_keys ? common_divisor(old_slots, new_slots) : 1;
    assert(period > 0);

    double staying = 0;
    for (size_t i = 0; i < moves->party_count; i++) {
        const size_t *member = moves->parties[i].member;
        if (member[OLD] != RINGWAY_NONE && member[NEW] != RINGWAY_NONE)
            staying += congruent_pairs(old[member[OLD]], new[member[NEW]], period);
    }
    free(old);
    free(new);
    return 1 - staying / ((double)old_slots / (double)period * (double)new_slots);
}
