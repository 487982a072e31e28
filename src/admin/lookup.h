/* Where keys go: the answers of /route and /ring. */
#pragma once

#include <jansson.h>

#include "admin/admin.h"

/* `key` is not empty. */
json_t *lookup_route(const struct admin_pool *pool, struct slice key, bool with_digest);
/* The owners of evenly spaced positions on the ring. Rendezvous has none. */
json_t *lookup_ring(const struct admin_pool *pool);
