/* Reads a key that a person typed, for `ringway route`, `ringway diff`, /route and the status page. */
#pragma once

#include "base/buffer.h"
#include "config/config.h"

/* The key of a request to `pool` that carries this value, which may be empty. It points into `value`, or into
 * `room`, whose contents it replaces. */
struct slice typed_key_read(const struct pool_config *pool, struct slice value, struct buffer *room);
