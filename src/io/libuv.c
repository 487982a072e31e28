/* The portable driver: libuv reports readiness, and plain system calls move the bytes. */
#include <errno.h>
#include <unistd.h>

#include "base/memory.h"
#include "io/driver.h"

enum { ACCEPTS_PER_TURN = 16 };

struct polled_sock {
    struct sock sock;
    uv_poll_t poll;
    int interest;     /* The events that `poll` waits for. */
    bool awaits_room; /* The last send found the socket full. */
};

static _Thread_local struct {
    uv_prepare_t before_sleep;
    uv_timer_t alarm;
    uint64_t alarm_ms;
} state;

static void on_alarm(uv_timer_t *alarm) {
    state.alarm_ms = UINT64_MAX;
}

static void before_sleep(uv_prepare_t *prepare) {
    if (!loop_settle())
        uv_stop(loop_uv());
    uint64_t next_ms = deadlines_next_ms();
    if (next_ms < state.alarm_ms) {
        state.alarm_ms = next_ms;
        uv_update_time(loop_uv());
        uv_timer_start(&state.alarm, on_alarm, next_ms - SMALLER(next_ms, clock_now_ms()) + 1, 0);
    }
    clock_forget();
}

static int open_loop(void) {
    state.alarm_ms = UINT64_MAX;
    uv_timer_init(loop_uv(), &state.alarm);
    uv_prepare_init(loop_uv(), &state.before_sleep);
    return -uv_prepare_start(&state.before_sleep, before_sleep);
}

static void run_loop(void) {
    uv_run(loop_uv(), UV_RUN_DEFAULT);
}

static void close_loop(void) {
    uv_close((uv_handle_t *)&state.alarm, NULL);
    uv_close((uv_handle_t *)&state.before_sleep, NULL);
}

static void on_ready(uv_poll_t *poll, int status, int events) {
    struct polled_sock *polled = CONTAINER_OF(poll, struct polled_sock, poll);
    struct sock *sock = &polled->sock;
    if (status < 0) {
        /* The socket has an error, and libuv has stopped watching it. The calls will say which. */
        events = polled->interest;
        polled->interest = 0;
    }
    if (status < 0 || (events & UV_WRITABLE)) {
        polled->awaits_room = false;
        sock_touch(sock);
    }
    if (sock->closed)
        return;
    if (sock->input == INPUT_CONNECTING)
        sock_did_connect(sock);
    else if ((events & UV_READABLE) && sock_wants_input(sock))
        sock_read_now(sock);
}

static void send_now(struct polled_sock *polled) {
    struct sock *sock = &polled->sock;
    struct slice bytes = buffer_bytes(&sock->sending);
    ssize_t sent = send(sock->fd, bytes.data, bytes.length, sock_send_flags(sock));
    bool full = sent < 0 && errno == EAGAIN;
    if (!full)
        sock_did_send(sock, sent < 0 ? -errno : sent);
    polled->awaits_room = buffer_length(&sock->sending) > 0;
}

static void update_sock(struct sock *sock) {
    struct polled_sock *polled = (struct polled_sock *)sock;
    if (buffer_length(&sock->sending) && !polled->awaits_room)
        send_now(polled);

    int interest = (sock_wants_input(sock) ? UV_READABLE : 0) |
                   (sock->input == INPUT_CONNECTING || polled->awaits_room ? UV_WRITABLE : 0);
    if (interest == polled->interest)
        return;
    if (!polled->poll.loop)
        uv_poll_init(loop_uv(), &polled->poll, sock->fd);
    polled->interest = interest;
    uv_poll_start(&polled->poll, interest, on_ready);
}

static void on_sock_closed(uv_handle_t *poll) {
    sock_free(&CONTAINER_OF(poll, struct polled_sock, poll)->sock);
}

static void close_sock(struct sock *sock) {
    struct polled_sock *polled = (struct polled_sock *)sock;
    int fd = sock->fd;
    if (polled->poll.loop)
        uv_close((uv_handle_t *)&polled->poll, on_sock_closed);
    else
        sock_free(sock);
    close(fd);
}

static void on_acceptable(uv_poll_t *poll, int status, int events) {
    acceptor_take_waiting(poll->data, ACCEPTS_PER_TURN);
}

static void start_acceptor(struct acceptor *acceptor) {
    uv_poll_t *poll = acceptor->driver_state = memory_new(1, sizeof *poll);
    uv_poll_init(loop_uv(), poll, acceptor->fd);
    poll->data = acceptor;
    uv_poll_start(poll, UV_READABLE, on_acceptable);
}

static void on_acceptor_closed(uv_handle_t *poll) {
    acceptor_stopped(poll->data);
    free(poll);
}

static void stop_acceptor(struct acceptor *acceptor) {
    uv_close(acceptor->driver_state, on_acceptor_closed);
}

const struct driver libuv_driver = {
    .sock_size = sizeof(struct polled_sock),
    .polls = true,
    .open = open_loop,
    .run = run_loop,
    .close = close_loop,
    .sock_update = update_sock,
    .sock_close = close_sock,
    .acceptor_start = start_acceptor,
    .acceptor_stop = stop_acceptor,
};
