/* Which keys a change to a pool moves: computed over all possible keys, or counted over given ones.
 *
 * Open, then either call moves_compute() or count each key, then finish. Amounts are then shares of all keys.
 */
#pragma once

#include "cli/preview.h"

enum side { OLD, NEW, SIDES };

/* A backend that serves on either side, known by its name. */
struct party {
    const char *name;
    size_t member[SIDES]; /* RINGWAY_NONE on a side where it does not serve. */
    double share[SIDES], kept;
    double level; /* Working space for the rendezvous formula. */
};

struct flow {
    uint32_t from, to; /* Parties. */
    double share;
};

struct moves {
    struct preview sides[SIDES];
    uint32_t *party_of[SIDES]; /* By member. */
    struct party *parties;     /* By name. */
    size_t party_count;
    struct flow *flows; /* Largest first, less those under a ten-thousandth of `moved`. */
    size_t flow_count, flow_capacity;
    size_t key_count;
    double moved;
    double least;  /* What any scheme must move to get from the old shares to the new. */
    double modulo; /* What `hash % total weight` would move, of all possible keys. */
};

/* Either pool may be NULL. */
void moves_open(struct moves *moves, const struct pool_config *old, const struct pool_config *new);
void moves_close(struct moves *moves);
/* Whether there are backends on both sides. If not, the functions below find the shares alone. */
bool moves_comparable(const struct moves *moves);

/* `same_keys` is false if a request's new key has nothing to do with its old one. */
void moves_compute(struct moves *moves, bool same_keys);
void moves_count_key(struct moves *moves, struct slice value);
void moves_finish(struct moves *moves, bool same_keys);

/* What a party has on one side and not on the other: lost for OLD, gained for NEW. */
double party_moved(const struct party *party, enum side side);
