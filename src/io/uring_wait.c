/* Since Linux 6.15 a flag turns the accounting off. On an older kernel, a thread that has gone quiet sleeps
 * in poll() instead, on an eventfd that the ring signals. That takes five system calls, so a busy thread
 * keeps to the ring's own wait. */
#include "io/uring_wait.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/macros.h"

enum {
    ENTER_NO_IOWAIT = 1 << 7,
    QUIET_AFTER_MS = 10,
    LONGEST_SLEEP_MS = 1000, /* The eventfd does not announce work that the kernel left for its next call. */
};

static _Thread_local struct {
    int wake_fd;   /* -1 if the kernel has FEATURE_NO_IOWAIT. */
    bool is_quiet; /* The last wait brought nothing. */
} state;

int uring_wait_open(const struct io_uring *ring) {
    bool has_flag = ring->features & FEATURE_NO_IOWAIT;
    state.wake_fd = has_flag ? -1 : eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return has_flag || state.wake_fd >= 0 ? 0 : errno;
}

void uring_wait_close(void) {
    if (state.wake_fd >= 0)
        close(state.wake_fd);
}

/* As io_uring_submit_and_wait_timeout(), which takes no flags. */
static void enter(struct io_uring *ring, unsigned count, int limit_ms, unsigned flags) {
    struct __kernel_timespec timeout = {limit_ms / 1000, limit_ms % 1000 * 1000000LL};
    struct io_uring_getevents_arg argument = {.ts = (uintptr_t)&timeout};
    ring->sq.sqe_head = ring->sq.sqe_tail;
    io_uring_smp_store_release(ring->sq.ktail, ring->sq.sqe_tail);
    flags |= IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG;
    flags |= ring->enter_ring_fd != ring->ring_fd ? IORING_ENTER_REGISTERED_RING : 0;
    syscall(SYS_io_uring_enter, ring->enter_ring_fd, io_uring_sq_ready(ring), count, flags, &argument,
            sizeof argument);
}

/* Sleeps in poll(). Returns true if the time ran out, and false if the caller must still enter the ring. */
static bool sleep_outside(struct io_uring *ring, int limit_ms) {
    if (io_uring_register_eventfd(ring, state.wake_fd) != 0)
        return false;
    enter(ring, 0, 0, 0);
    struct pollfd wake = {.fd = state.wake_fd, .events = POLLIN};
    bool is_woken = io_uring_cq_ready(ring) || poll(&wake, 1, SMALLER(limit_ms, LONGEST_SLEEP_MS)) != 0;
    io_uring_unregister_eventfd(ring);
    if (is_woken)
        eventfd_read(state.wake_fd, &(eventfd_t){0});
    return !is_woken;
}

void uring_wait(struct io_uring *ring, int limit_ms) {
    if (state.wake_fd < 0) {
        enter(ring, 1, limit_ms, ENTER_NO_IOWAIT);
        return;
    }
    if (state.is_quiet && limit_ms > QUIET_AFTER_MS && sleep_outside(ring, limit_ms))
        return;
    enter(ring, 1, SMALLER(limit_ms, QUIET_AFTER_MS), 0);
    state.is_quiet = !io_uring_cq_ready(ring);
}
