/* Each backend's fair share of its pool's load, from which its load bound is computed. */
#pragma once

#include "pool/roster.h"

/* Sets every backend's `load_share` from the ramp positions that it and its peers serve now. */
void load_shares_update(const struct roster *roster);
/* The ramp position up to which warming backends must serve now, so that no other has more than twice its
 * fair share of the keys; or 0. */
unsigned load_shares_least_ramp(const struct roster *roster);
