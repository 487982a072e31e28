/* The yardstick of `ringway diff`: backends take slots by weight, in the file's order, and a key goes to slot
 * `hash % slots`. */
#pragma once

#include "cli/moves.h"

/* The share of all keys that would change backend. Both sides must have backends. */
double modulo_moved(const struct moves *moves, bool same_keys);
