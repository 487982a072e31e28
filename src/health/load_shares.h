/* Each backend's fair part of its pool's load, which its bound follows. */
#pragma once

#include "pool/roster.h"

/* Sets every backend's `load_share` from the ramp positions that it and its peers serve now. */
void load_shares_update(const struct roster *roster);
