/* A backend's state and load, shared by all threads. It lives as long as its name stays in its pool, through
 * reloads and changes of address, and then until its last request ends. */
#pragma once

#include <stdalign.h>

#include "base/counter.h"
#include "base/memory.h"
#include "config/config.h"

enum backend_state { BACKEND_UP, BACKEND_DOWN, BACKEND_WARMING, BACKEND_DRAINING, BACKEND_DRAINED };

enum {
    RAMP_END = 65536, /* One past the last ringway_ramp_position(). */
    CONNECT_FAILURES_TO_EJECT = 3,
    STATUS_CLASSES = 5, /* 1xx to 5xx. */
};

struct backend_counters {
    alignas(CACHE_LINE) counter requests; /* Each pick, retries included. */
    counter failures;
    counter responses[STATUS_CLASSES];
    counter connects;
    counter tunnels; /* Open now. */
};

struct backend {
    /* The control thread writes these. The backend serves the keys whose ramp position is in the range. */
    atomic_uint serves_from, serves_to;
    atomic_bool healthy, draining;
    uint64_t id; /* Never reused. */
    refcount references;
    char name[MEMBER_NAME_SIZE];

    /* The control thread's alone. */
    char reason[160]; /* Why it is not healthy. */
    bool drained_by_admin;
    struct watch *watch; /* The monitor's. */

    alignas(CACHE_LINE) atomic_uint inflight;
    atomic_uint failed_connects;        /* In a row, from traffic. */
    struct backend_counters counters[]; /* For each thread. */
};

/* Called on a worker when a backend's `failed_connects` is worth a look. Set before any worker starts. */
extern void (*backend_alarm)(void);

/* It starts out of service. */
struct backend *backend_new(const char *name);
struct backend *backend_hold(struct backend *backend);
void backend_release(struct backend *backend);

static inline bool backend_serves(const struct backend *backend, unsigned ramp_position) {
    return ramp_position >= atomic_load_explicit(&backend->serves_from, memory_order_relaxed) &&
           ramp_position < atomic_load_explicit(&backend->serves_to, memory_order_relaxed);
}

/* From 0 to 1: how much of its keys it serves. */
double backend_serving_fraction(const struct backend *backend);
enum backend_state backend_state(const struct backend *backend);
const char *backend_state_name(enum backend_state state);

void backend_report_connect(struct backend *backend, bool succeeded);

static inline unsigned status_class(unsigned status) {
    return SMALLER(status / 100, STATUS_CLASSES) - 1;
}
