#include "io/acceptor.h"

#include <errno.h>

#include "base/log.h"
#include "io/driver.h"

enum { REST_MS = 100 };

static void start(struct acceptor *acceptor) {
    acceptor->state = ACCEPTOR_RUNNING;
    loop_driver->acceptor_start(acceptor);
}

static void stop(struct acceptor *acceptor) {
    if (acceptor->state != ACCEPTOR_RUNNING)
        return;
    acceptor->state = ACCEPTOR_STOPPING;
    loop_driver->acceptor_stop(acceptor);
}

static void end_rest(struct deadline *rest) {
    struct acceptor *acceptor = CONTAINER_OF(rest, struct acceptor, rest);
    if (acceptor->closing)
        acceptor_stopped(acceptor);
    else
        start(acceptor);
}

void acceptor_open(struct acceptor *acceptor, int fd) {
    acceptor->fd = fd;
    acceptor->rest.on_expiry = end_rest;
    loop_hold();
    start(acceptor);
}

void acceptor_close(struct acceptor *acceptor) {
    acceptor->closing = true;
    stop(acceptor);
}

void acceptor_stopped(struct acceptor *acceptor) {
    acceptor->state = ACCEPTOR_RESTING;
    if (acceptor->closing) {
        loop_release();
        acceptor->on_closed(acceptor);
    } else {
        deadline_set(&acceptor->rest, REST_MS);
    }
}

void acceptor_did_accept(struct acceptor *acceptor, int result, const union socket_address *peer) {
    if (result >= 0) {
        acceptor->on_accept(acceptor, result, peer);
    } else if (result != -EAGAIN && result != -EINTR && result != -ECONNABORTED && result != -ECANCELED) {
        log_warning("cannot accept a connection: %s", strerror(-result));
        stop(acceptor);
    }
}

void acceptor_take_waiting(struct acceptor *acceptor, size_t limit) {
    for (int fd = 0; fd >= 0 && limit > 0; limit--) {
        union socket_address peer = {0};
        socklen_t length = sizeof peer;
        fd = accept4(acceptor->fd, &peer.any, &length, SOCK_NONBLOCK | SOCK_CLOEXEC);
        acceptor_did_accept(acceptor, fd < 0 ? -errno : fd, &peer);
    }
}
