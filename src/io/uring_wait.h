/* Waits on a ring without the kernel counting the time as iowait. It otherwise does whenever an operation is
 * pending, as an accept always is, and an idle machine then looks as if its disks were saturated. */
#pragma once

#include <liburing.h>

enum { FEATURE_NO_IOWAIT = 1 << 17 }; /* Linux 6.15, and newer than the oldest liburing that is supported. */

/* Returns 0 or an error. */
int uring_wait_open(const struct io_uring *ring);
void uring_wait_close(void);
/* Submits what is queued, and returns when there are `count` completions or the time is up, or sooner. */
void uring_wait(struct io_uring *ring, unsigned count, uint64_t limit_us);
