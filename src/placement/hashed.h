/* For a caller that has the key's XXH3 hash already, which is its position on a ring. Not exported. */
#pragma once

#include <ringway/placement.h>

/* As ringway_owner(). There must be a member. */
size_t ringway_owner_of_hashed(const struct ringway_placement *placement, const void *key, size_t length,
                               uint64_t hash);
