/* An epoll set holds the socks, so that none needs a handle of its own, and libuv watches the set. */
#include "io/half_closed.h"

#include <errno.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "io/loop.h"

enum { SOCKS_PER_TURN = 64 };

static _Thread_local struct {
    int set;
    uv_poll_t poll;
    void (*on_room)(struct sock *sock);
} state;

static void on_ready(uv_poll_t *poll, int status, int events) {
    struct epoll_event ready[SOCKS_PER_TURN];
    for (int i = 0, count = epoll_wait(state.set, ready, SOCKS_PER_TURN, 0); i < count; i++) {
        half_closed_cancel(ready[i].data.ptr);
        state.on_room(ready[i].data.ptr);
    }
}

int half_closed_open(void (*on_room)(struct sock *sock)) {
    state.on_room = on_room;
    state.set = epoll_create1(EPOLL_CLOEXEC);
    if (state.set < 0)
        return errno;
    int error = -uv_poll_init(loop_uv(), &state.poll, state.set);
    if (error)
        close(state.set);
    else
        uv_poll_start(&state.poll, UV_READABLE, on_ready);
    return error;
}

void half_closed_close(void) {
    uv_close((uv_handle_t *)&state.poll, NULL);
    close(state.set);
}

int half_closed_await(struct sock *sock) {
    struct epoll_event wanted = {.events = EPOLLOUT, .data.ptr = sock};
    return epoll_ctl(state.set, EPOLL_CTL_ADD, sock_descriptor(sock), &wanted) == 0 ? 0 : errno;
}

void half_closed_cancel(struct sock *sock) {
    epoll_ctl(state.set, EPOLL_CTL_DEL, sock_descriptor(sock), NULL);
}
