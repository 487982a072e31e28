/* Weighted rendezvous hashing: every member scores the key, and the highest score goes first. */
#include <math.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "placement/internal.h"

enum {
    SHORT_KEY_LENGTH = 1024,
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

/* `joint` is a "#" with room for a name before it. A short key already follows it. */
static uint64_t hash_name_and_key(const struct contest *contest, const struct entry *entry, char *joint) {
    char *start = memcpy(joint - entry->name_length, entry->name, entry->name_length);
    if (contest->length <= SHORT_KEY_LENGTH)
        return XXH3_64bits(start, entry->name_length + 1 + contest->length);
    XXH3_state_t state;
    XXH3_64bits_reset(&state);
    XXH3_64bits_update(&state, start, entry->name_length + 1);
    XXH3_64bits_update(&state, contest->key, contest->length);
    return XXH3_64bits_digest(&state);
}

/* Writes the best choices in order, at most `limit`, and returns how many. */
static size_t hold_contest(const struct contest *contest, struct choice *best, size_t limit) {
    char text[RINGWAY_MAX_NAME_LENGTH + 1 + SHORT_KEY_LENGTH];
    char *joint = text + RINGWAY_MAX_NAME_LENGTH;
    *joint = '#';
    if (contest->length && contest->length <= SHORT_KEY_LENGTH)
        memcpy(joint + 1, contest->key, contest->length);

    size_t found = 0;
    for (size_t rank = 0; rank < contest->placement->count; rank++) {
        const struct entry *entry = &contest->placement->entries[rank];
        double draw = ((double)(hash_name_and_key(contest, entry, joint) >> 11) + 0.5) / 0x1p53;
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
