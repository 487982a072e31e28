#include <uv.h>

#include "base/deadline.h"
#include "suite.h"

static uint64_t now_ms = 1000000;

/* Stands in for libuv's, so that the test moves the clock. */
uint64_t uv_hrtime(void) {
    return now_ms * 1000000;
}

static struct timer {
    struct deadline deadline;
    uint64_t expected_ms; /* 0 if it is not set. */
} timers[200];
static uint64_t lateness_ms;
static size_t expiries;

static void on_expiry(struct deadline *deadline) {
    struct timer *timer = (struct timer *)deadline;
    ck_assert(timer->expected_ms && now_ms >= timer->expected_ms &&
              now_ms <= timer->expected_ms + 8 + lateness_ms);
    timer->expected_ms = 0;
    expiries++;
}

/* Sleeps as a loop does: to the next deadline or event, and now and then for much too long. */
START_TEST(deadlines_expire_on_time_however_they_are_moved) {
    static const uint64_t ranges_ms[] = {10, 1000, 20000, 400000};
    unsigned seed = 1;
    deadlines_init();
    for (int step = 0; step < 50000; step++) {
        struct timer *timer = &timers[(size_t)rand_r(&seed) % COUNT_OF(timers)];
        timer->deadline.on_expiry = on_expiry;
        uint64_t delay_ms = (uint64_t)rand_r(&seed) % ranges_ms[rand_r(&seed) % 4];
        timer->expected_ms = step % 10 ? now_ms + delay_ms : 0;
        if (timer->expected_ms)
            deadline_set(&timer->deadline, delay_ms);
        else
            deadline_cancel(&timer->deadline);

        uint64_t event_ms = now_ms + (uint64_t)rand_r(&seed) % 500;
        lateness_ms = step % 1000 ? 0 : (uint64_t)rand_r(&seed) % 60000;
        now_ms = SMALLER(event_ms, deadlines_next_ms()) + lateness_ms;
        clock_forget();
        deadlines_run();
        bool overdue = false;
        for (size_t i = 0; i < COUNT_OF(timers); i++)
            overdue |= timers[i].expected_ms && timers[i].expected_ms + 8 < now_ms;
        ck_assert(!overdue);
    }
    ck_assert_uint_gt(expiries, 10000);
}

RUN_TESTS("deadline", deadlines_expire_on_time_however_they_are_moved)
