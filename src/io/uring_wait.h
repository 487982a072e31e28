/* Waits on an io_uring without the time being counted as iowait. The kernel otherwise counts it so whenever
 * an operation is pending, as an accept always is, and an idle machine looks as if its disks were busy. */
#pragma once

#include <liburing.h>

enum { FEATURE_NO_IOWAIT = 1 << 17 }; /* Linux 6.15, and newer than the oldest liburing that is supported. */

/* Returns 0 or an error. */
int uring_wait_open(const struct io_uring *ring);
void uring_wait_close(void);
/* Submits what is queued, and returns when there is a completion or the time is up, or sooner. */
void uring_wait(struct io_uring *ring, int limit_ms);
