/* Weights that are set through the admin API. */
#pragma once

#include "pool/roster.h"

/* Reads a weight for `entry`, or "reset" as 0. Returns false, and says why in `error`, if the text is neither
 * or the pool's placement cannot take that weight. */
bool weight_read(const struct roster *roster, const struct roster_entry *entry, struct slice text,
                 double *weight, struct ringway_error *error);
