/* Runs a library that owns its sockets, as c-ares and libcurl do, on the loop. */
#pragma once

#include <uv.h>

#include "base/deadline.h"

enum { POLLER_TIMEOUT = -1 };

struct poller;
/* `fd` is POLLER_TIMEOUT when `timeout` has expired. */
typedef void poller_callback(struct poller *poller, int fd, bool readable, bool writable);

struct poller {
    uv_loop_t *loop;
    poller_callback *on_ready;
    struct deadline timeout; /* The owner sets and cancels it. */
    struct list polled_fds;
};

void poller_init(struct poller *poller, uv_loop_t *loop, poller_callback *on_ready);
/* Wanting neither forgets `fd`, which must happen before it is closed. */
void poller_set(struct poller *poller, int fd, bool readable, bool writable);
void poller_close(struct poller *poller);
