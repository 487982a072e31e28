#include <ringway/load.h>

#include <math.h>

/* Keeps a product that should be whole, such as 1.1 x 50, from being rounded up by its last bit. */
#define ROUNDING_SLACK (1 - 1e-12)

uint32_t ringway_capacity(const struct ringway_bound *bound, uint64_t inflight, double weight,
                          double serving_weight) {
    if (bound->factor <= 0 || serving_weight <= 0)
        return UINT32_MAX;
    double fair = ceil(bound->factor * ((double)inflight + 1) * weight / serving_weight * ROUNDING_SLACK);
    if (fair <= bound->floor)
        return bound->floor;
    return fair < UINT32_MAX ? (uint32_t)fair : UINT32_MAX;
}
