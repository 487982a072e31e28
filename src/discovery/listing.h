/* The list of backends that a source emits, and the limits on it. */
#pragma once

#include <jansson.h>

#include "config/config.h"

enum { SOURCE_ERROR_SIZE = 512 };

/* A zeroed listing is empty. */
struct listing {
    struct member_config *items;
    size_t count, capacity, skipped;
    bool hostnames_are_absolute, is_overfull;
    char first_skip[SOURCE_ERROR_SIZE];
};

/* Returns NULL, or why the backend is not valid. An empty name stands for the address. */
const char *listing_add(struct listing *listing, struct slice name, struct slice address, double weight);
/* The same for a host and a port that come apart. */
const char *listing_add_host(struct listing *listing, const char *name, const char *host, int64_t port,
                             double weight);
void listing_append(struct listing *listing, const struct member_config *member);
/* Counts a bad record. */
void listing_skip(struct listing *listing, struct slice name, const char *why);
/* Sorts by name and leaves one backend of each, whatever order they came in. Skips those whose weight the
 * placement does not take. */
void listing_finish(struct listing *listing, const struct ringway_options *placement);
bool listing_equals(const struct listing *a, const struct listing *b);
void listing_clear(struct listing *listing);
/* For an upgrade. */
json_t *listing_record(const struct listing *listing);
void listing_restore(struct listing *listing, const json_t *record);

bool member_config_equals(const struct member_config *a, const struct member_config *b);

/* What a pool's placement has room for. */
struct room {
    size_t members;
    uint64_t points;
};

#define ROOM_WHOLE ((struct room){RINGWAY_MAX_MEMBERS, RINGWAY_MAX_POINTS})

/* Takes what a member of this weight needs. Returns NULL, or the limit that it would pass. */
const char *room_take(struct room *room, const struct pool_config *pool, double weight);
