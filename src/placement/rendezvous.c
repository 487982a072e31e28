/* Weighted rendezvous hashing: every member scores the key, and the highest score goes first. */
#include <math.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "placement/internal.h"

enum {
    SHORT_KEY_LENGTH = 1024,
    LABEL_COUNT = 4,  /* Names are written this far ahead: hashing bytes just stored stalls the processor. */
    BATCH_SIZE = 256, /* Choices found in one pass over the members. */
};

struct choice {
    double score;
    size_t rank;
};

struct contest {
    const struct ringway_placement *placement;
    const void *key;
    size_t length;
    const struct choice *after; /* If set, only those that it beats take part. */
    ringway_filter *accept;     /* May be NULL. */
    void *context;
};

static bool beats(struct choice a, struct choice b) {
    return a.score > b.score || (a.score == b.score && a.rank < b.rank);
}

/* Holds name#key, with the "#" in a fixed place so that only the name is rewritten. A long key is left out.
 */
struct label {
    char name[RINGWAY_MAX_NAME_LENGTH], joint, key[SHORT_KEY_LENGTH];
};

static char *label_start(struct label *label, const struct entry *entry) {
    return (char *)label + offsetof(struct label, joint) - entry->name_length;
}

static void label_set_name(struct label *label, const struct entry *entry) {
    memcpy(label_start(label, entry), entry->name, entry->name_length);
}

static uint64_t label_hash(struct label *label, const struct entry *entry, const struct contest *contest) {
    if (contest->length <= SHORT_KEY_LENGTH)
        return XXH3_64bits(label_start(label, entry), entry->name_length + 1 + contest->length);
    XXH3_state_t state;
    XXH3_64bits_reset(&state);
    XXH3_64bits_update(&state, label_start(label, entry), entry->name_length + 1);
    XXH3_64bits_update(&state, contest->key, contest->length);
    return XXH3_64bits_digest(&state);
}

/* Writes the best choices in order, at most `limit`, and returns how many. */
static size_t hold_contest(const struct contest *contest, struct choice *best, size_t limit) {
    const struct entry *entries = contest->placement->entries;
    size_t count = contest->placement->count, found = 0;
    struct label labels[LABEL_COUNT];
    for (size_t rank = 0; rank < LABEL_COUNT && rank < count; rank++) {
        label_set_name(&labels[rank], &entries[rank]);
        labels[rank].joint = '#';
        if (contest->length && contest->length <= SHORT_KEY_LENGTH)
            memcpy(labels[rank].key, contest->key, contest->length);
    }

    for (size_t rank = 0; rank < count; rank++) {
        const struct entry *entry = &entries[rank];
        struct label *label = &labels[rank % LABEL_COUNT];
        double draw = ((double)(label_hash(label, entry, contest) >> 11) + 0.5) / 0x1p53;
        if (rank + LABEL_COUNT < count)
            label_set_name(label, entry + LABEL_COUNT);
        /* -ln(u) is above 1 - u, so most members lose without a logarithm. The margin covers rounding. */
        if (found == limit && entry->weight < best[limit - 1].score * (1 - draw) * 0.999)
            continue;
        struct choice choice = {-entry->weight / log(draw), rank};
        if ((found == limit && !beats(choice, best[limit - 1])) ||
            (contest->after && !beats(*contest->after, choice)) ||
            (contest->accept && !contest->accept(entry->member, contest->context)))
            continue;

        size_t at = found < limit ? found++ : limit - 1;
        for (; at > 0 && beats(choice, best[at - 1]); at--)
            best[at] = best[at - 1];
        best[at] = choice;
    }
    return found;
}

size_t ringway_rendezvous_find(const struct ringway_placement *placement, const void *key, size_t length,
                               ringway_filter *accept, void *context) {
    struct contest contest = {placement, key, length, .accept = accept, .context = context};
    struct choice best;
    return hold_contest(&contest, &best, 1) ? placement->members[best.rank] : RINGWAY_NONE;
}

void ringway_rendezvous_order(const struct ringway_placement *placement, const void *key, size_t length,
                              size_t *choices, size_t wanted) {
    struct contest contest = {placement, key, length, .after = NULL};
    struct choice batch[BATCH_SIZE], last;
    while (wanted) {
        size_t found = hold_contest(&contest, batch, wanted < BATCH_SIZE ? wanted : BATCH_SIZE);
        for (size_t i = 0; i < found; i++) {
            last = batch[i];
            *choices++ = placement->members[last.rank];
        }
        contest.after = &last;
        wanted -= found;
    }
}
