/* Bounded load: how many requests a backend may have in flight before keys spill to their next choice. */
#ifndef RINGWAY_LOAD_H
#define RINGWAY_LOAD_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct ringway_bound {
    double factor;  /* Above 1, or 0 for no bound. */
    uint32_t floor; /* A backend with fewer in flight is never passed over. */
};

/* A backend takes a request while it has fewer than this in flight. `inflight` is the whole pool's count,
 * and `serving_weight` that of its backends in service. UINT32_MAX if there is no bound or none is in
 * service. */
uint32_t ringway_capacity(const struct ringway_bound *bound, uint64_t inflight, double weight,
                          double serving_weight);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
