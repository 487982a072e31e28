/* Orders a pool's backends for a key. Does no I/O; a built placement never changes, so threads may share it.
 *
 * Backends are identified by their index in the array that the placement was built from. */
#ifndef RINGWAY_PLACEMENT_H
#define RINGWAY_PLACEMENT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RINGWAY_DEFAULT_VNODES 2048
#define RINGWAY_MAX_MEMBERS 65535
#define RINGWAY_MAX_POINTS (UINT64_C(1) << 25)
#define RINGWAY_NONE SIZE_MAX

enum ringway_algorithm {
    RINGWAY_RING,
    RINGWAY_RENDEZVOUS,
    RINGWAY_NGINX,
    RINGWAY_HAPROXY,
};

struct ringway_member {
    const char *name;
    double weight;
    uint32_t id; /* RINGWAY_HAPROXY only: the server's id, or 0 for its place in the array, from 1. */
};

struct ringway_options {
    enum ringway_algorithm algorithm;
    uint32_t vnodes;         /* RINGWAY_RING only: points per unit of weight, or 0 for the default. */
    bool keys_are_addresses; /* RINGWAY_HAPROXY only: hash keys that are IP addresses as `balance source`
                                does. */
};

struct ringway_placement;

/* Returns NULL with errno set if the members are not valid or past a limit. There may be none. */
struct ringway_placement *ringway_placement_new(const struct ringway_options *options,
                                                const struct ringway_member *members, size_t count);
/* Gives the same result as ringway_placement_new(), and sooner if `previous`, which may be NULL, has most
 * of the same members. */
struct ringway_placement *ringway_placement_rebuild(const struct ringway_placement *previous,
                                                    const struct ringway_options *options,
                                                    const struct ringway_member *members, size_t count);
void ringway_placement_free(struct ringway_placement *placement);

/* The key's first choice, or RINGWAY_NONE if there are no members. */
size_t ringway_owner(const struct ringway_placement *placement, const void *key, size_t length);
/* Writes the key's first choices, at most `limit`, and returns how many. */
size_t ringway_order(const struct ringway_placement *placement, const void *key, size_t length,
                     size_t *choices, size_t limit);

/* May be asked about members in any order, and so should have no side effects. */
typedef bool ringway_filter(size_t member, void *context);

/* The first of the key's choices that `accept` passes, or RINGWAY_NONE. */
size_t ringway_find(const struct ringway_placement *placement, const void *key, size_t length,
                    ringway_filter *accept, void *context);

/* Writes each member's part of the key space. With `serving`, the members that it marks false get none,
 * and their keys count for their next choices. */
void ringway_shares(const struct ringway_placement *placement, const bool *serving, double *shares);
/* How many points a member of this weight has; 0 under RINGWAY_RENDEZVOUS. */
uint64_t ringway_points(const struct ringway_options *options, double weight);

/* When in a ramp a key moves: the low 16 bits of its XXH3-64. */
uint16_t ringway_ramp_position(const void *key, size_t length);

#ifdef __cplusplus
}
#endif

#endif
