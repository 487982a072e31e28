/* The list of backends that a source emits, and the limits on it. */
#pragma once

#include "config/config.h"

enum {
    SOURCE_ERROR_SIZE = 512
};

/* A zeroed roster is empty. */
struct roster {
    struct member_config *items;
    size_t count, capacity, skipped;
    bool hostnames_are_absolute, is_overfull;
    char first_skip[SOURCE_ERROR_SIZE];
};

/* Returns NULL, or why the backend is not valid. An empty name stands for the address. */
const char *roster_add(struct roster *roster, struct slice name, struct slice address, double weight);
/* The same for a host and a port that come apart. */
const char *roster_add_host(struct roster *roster, const char *name, const char *host, int64_t port,
                            double weight);
void roster_append(struct roster *roster, const struct member_config *member);
/* Counts a bad record. */
void roster_skip(struct roster *roster, struct slice name, const char *why);
/* Sorts by name and leaves one backend of each, whatever order they came in. Skips those whose weight the
 * placement does not take. */
void roster_finish(struct roster *roster, const struct ringway_options *placement);
bool roster_equals(const struct roster *a, const struct roster *b);
void roster_clear(struct roster *roster);

bool member_config_equals(const struct member_config *a, const struct member_config *b);

/* What a pool's placement has room for. */
struct room {
    size_t members;
    uint64_t points;
};

#define ROOM_WHOLE ((struct room){RINGWAY_MAX_MEMBERS, RINGWAY_MAX_POINTS})

/* Takes what a member of this weight needs. Returns NULL, or the limit that it would pass. */
const char *room_take(struct room *room, const struct pool_config *pool, double weight);
