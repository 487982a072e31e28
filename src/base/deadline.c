#include "base/deadline.h"

#include <uv.h>

enum { TICK_MS = 8, SLOTS = 2048 };

static _Thread_local struct {
    uint64_t next_tick; /* No slot before this one holds a deadline. */
    struct list slots[SLOTS];
} wheel;

_Thread_local struct clock_reading turn_clock;

void clock_read(void) {
    uint64_t now_us = uv_hrtime() / 1000;
    turn_clock = (struct clock_reading){now_us, now_us / 1000};
}

void clock_forget(void) {
    turn_clock.us = 0;
}

void deadlines_init(void) {
    wheel.next_tick = UINT64_MAX;
    for (size_t i = 0; i < SLOTS; i++)
        list_init(&wheel.slots[i]);
}

/* A deadline that is beyond one turn of the wheel waits in the furthest slot. */
static void place(struct deadline *deadline) {
    uint64_t tick = SMALLER(deadline->due_ms, turn_clock.ms + (uint64_t)(SLOTS - 2) * TICK_MS) / TICK_MS + 1;
    list_append(&wheel.slots[tick % SLOTS], &deadline->link);
    wheel.next_tick = SMALLER(wheel.next_tick, tick);
}

void deadline_set(struct deadline *deadline, uint64_t delay_ms) {
    uint64_t due_ms = clock_now_ms() + delay_ms;
    bool postponed = deadline_is_set(deadline) && due_ms >= deadline->due_ms;
    deadline->due_ms = due_ms;
    if (!postponed) {
        deadline_cancel(deadline);
        place(deadline);
    }
}

static void run_slot(struct list *slot) {
    struct list waiting;
    list_move(slot, &waiting);
    for (struct list *link; (link = list_pop(&waiting));) {
        struct deadline *deadline = CONTAINER_OF(link, struct deadline, link);
        if (deadline->due_ms < turn_clock.ms)
            deadline->on_expiry(deadline);
        else
            place(deadline);
    }
}

bool deadline_await_reader(struct deadline *deadline, uint64_t quiet_ms, uint64_t limit_ms,
                           uint64_t recheck_ms) {
    if (quiet_ms < limit_ms)
        deadline_set(deadline, SMALLER(limit_ms - quiet_ms, recheck_ms));
    return quiet_ms < limit_ms;
}

void deadlines_run(void) {
    uint64_t now = clock_now_ms() / TICK_MS;
    if (now < wheel.next_tick)
        return;
    uint64_t first = wheel.next_tick;
    for (uint64_t tick = first; tick <= now && tick < first + SLOTS; tick++)
        run_slot(&wheel.slots[tick % SLOTS]);

    wheel.next_tick = UINT64_MAX;
    for (uint64_t tick = now + 1; tick <= now + SLOTS && wheel.next_tick == UINT64_MAX; tick++)
        if (!list_is_empty(&wheel.slots[tick % SLOTS]))
            wheel.next_tick = tick;
}

uint64_t deadlines_next_ms(void) {
    return wheel.next_tick == UINT64_MAX ? UINT64_MAX : wheel.next_tick * TICK_MS;
}
