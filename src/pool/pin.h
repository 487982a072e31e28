/* A pin is a sticky cookie that identifies its backend without revealing the name. Any replica can read it.
 *
 * It is 32 hexadecimal digits: 16 of a random nonce, a mark, and 12 of a hash of the nonce and the backend's
 * name. Any other cookie is only a key. */
#pragma once

#include <ringway/placement.h>

#include "base/slice.h"

enum {
    PIN_LENGTH = 32,
    /* These first digits stay the same when a session moves to another backend, so a route's `split` hashes
     * only them. */
    PIN_KEPT_LENGTH = 12,
};

struct pin {
    uint64_t nonce, tag;
};

/* Returns whether the cookie is a pin. */
bool pin_read(struct slice cookie, struct pin *pin);
bool pin_names(const struct pin *pin, const char *backend_name);
/* Writes a new pin for that member, keeping the start of the `earlier` cookie. It looks for one that is also
 * a key which the member owns, so that a program that only hashes the cookie picks the same backend. */
void pin_write(char cookie[static PIN_LENGTH], struct slice earlier, const char *backend_name,
               const struct ringway_placement *placement, size_t member);
