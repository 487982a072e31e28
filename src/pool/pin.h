/* A sticky cookie that names its backend without showing it. Every replica reads it alike.
 *
 * It is 32 hexadecimal digits: 16 of a random nonce, a mark, and 12 of a hash of the nonce and the backend's
 * name. Any other cookie is only a key. */
#pragma once

#include <ringway/placement.h>

#include "base/slice.h"

enum {
    PIN_LENGTH = 32,
    PIN_KEPT_LENGTH = 12, /* A cookie keeps its start when it is pinned anew, so a split goes by that. */
};

struct pin {
    uint64_t nonce, tag;
};

/* Returns whether the cookie is a pin. */
bool pin_read(struct slice cookie, struct pin *pin);
bool pin_names(const struct pin *pin, const char *backend_name);
/* Writes a new pin for that member. If a few tries can find one, it is also a key that the member owns, so
 * that a program that only hashes it agrees. */
void pin_write(char cookie[static PIN_LENGTH], struct slice earlier, const char *backend_name,
               const struct ringway_placement *placement, size_t member);
