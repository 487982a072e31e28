/* The event loop of the calling thread.
 *
 * A turn has two halves. First events are delivered, and their handlers queue writes, closes and tasks.
 * Then the loop settles: it runs the tasks and hands the queued work to the kernel, and sleeps. */
#pragma once

#include <uv.h>

#include "base/list.h"

enum loop_driver {
    LOOP_LIBUV,
    LOOP_URING,
};

/* Set `run` and zero the rest. */
struct task {
    struct list link;
    void (*run)(struct task *task);
};

/* Returns 0, or an error after which another driver may be tried. The loop's sockets keep to descriptors
 * below `descriptor_ceiling`. */
int loop_open(enum loop_driver driver, int descriptor_ceiling);
/* Returns once loop_stop() has been called and every sock and acceptor is closed. */
void loop_run(void);
void loop_stop(void);
/* Waits for the libuv handles that are closing, and the work that is queued. */
void loop_close(void);

uv_loop_t *loop_uv(void);
/* Whether `fd` is below the ceiling. The kernel gives out the lowest free descriptor, so a higher one means
 * that few are left. */
bool loop_admits_descriptor(int fd);
/* Whether a descriptor that was opened now would be below the ceiling. */
bool loop_has_spare_descriptor(void);

/* Runs the task when the loop settles: once, however often it is deferred before then. */
void task_defer(struct task *task);

static inline void task_cancel(struct task *task) {
    list_remove(&task->link);
}
