/* The clock and the deadlines of the calling thread, on a timing wheel.
 *
 * Postponing a deadline is one store: it stays in its slot, and is moved when the wheel gets there. */
#pragma once

#include <stdint.h>

#include "base/list.h"

/* Set `on_expiry` and zero the rest. */
struct deadline {
    struct list link;
    uint64_t due_ms;
    void (*on_expiry)(struct deadline *deadline);
};

/* Monotonic time, read once per turn of the loop. 0 until then. */
extern _Thread_local struct clock_reading { uint64_t us, ms; } turn_clock;
void clock_read(void);

static inline uint64_t clock_now_us(void) {
    if (!turn_clock.us)
        clock_read();
    return turn_clock.us;
}

static inline uint64_t clock_now_ms(void) {
    clock_now_us();
    return turn_clock.ms;
}

/* `on_expiry` runs once, no sooner than `delay_ms` from now and within about 8 ms of that. */
void deadline_set(struct deadline *deadline, uint64_t delay_ms);

/* The timeout for a peer that reads slowly, and last took data `quiet_ms` ago. Returns false if that has
 * reached `limit_ms`. Otherwise sets the deadline for when it would, or for `recheck_ms` if that is sooner.
 */
bool deadline_await_reader(struct deadline *deadline, uint64_t quiet_ms, uint64_t limit_ms,
                           uint64_t recheck_ms);

static inline void deadline_cancel(struct deadline *deadline) {
    list_remove(&deadline->link);
}

static inline bool deadline_is_set(const struct deadline *deadline) {
    return list_is_linked(&deadline->link);
}

/* For the loop. */
void clock_forget(void); /* Drops the cached time. Call it before sleeping. */
void deadlines_init(void);
void deadlines_run(void);
uint64_t deadlines_next_ms(void); /* When deadlines_run() next has work, or UINT64_MAX. */
