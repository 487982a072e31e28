#include "wire.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/memory.h"
#include "common.h"

enum { READ_SIZE = 64 * KIB, EVENTS_PER_TURN = 256, LONGEST_WAIT_NS = NS_PER_SECOND / 10 };

static int poller(void) {
    static int fd = -1;
    if (fd < 0)
        fd = must(epoll_create1(0), "epoll_create1");
    return fd;
}

static void watch(struct wire *wire, int operation) {
    struct epoll_event event = {.events = EPOLLIN | (wire->awaits_room ? EPOLLOUT : 0U), .data.ptr = wire};
    must(epoll_ctl(poller(), operation, wire->fd, &event), "epoll_ctl");
}

void wire_start(struct wire *wire) {
    watch(wire, EPOLL_CTL_ADD);
}

/* Returns how many bytes a call moved, and marks the wire if it has ended. */
static size_t moved(struct wire *wire, ssize_t result) {
    if (result > 0)
        return (size_t)result;
    if (wire->tls) {
        int error = SSL_get_error(wire->tls, (int)result);
        wire->closing |= error != SSL_ERROR_WANT_READ && error != SSL_ERROR_WANT_WRITE;
    } else {
        wire->closing |= result == 0 || errno != EAGAIN;
    }
    return 0;
}

static bool has_output(const struct wire *wire) {
    return buffer_length(&wire->output) || wire->body.length;
}

static void flush(struct wire *wire) {
    struct slice head = buffer_bytes(&wire->output);
    struct iovec parts[] = {{(void *)head.data, head.length}, {(void *)wire->body.data, wire->body.length}};
    ssize_t result;
    if (wire->tls)
        result = SSL_write(wire->tls, head.data, (int)head.length);
    else if (wire->body.length)
        result = sendmsg(wire->fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, 0);
    else
        result = send(wire->fd, head.data, head.length, 0);

    size_t sent = moved(wire, result);
    buffer_consume(&wire->output, SMALLER(sent, head.length));
    if (sent > head.length)
        wire->body = slice_after(wire->body, sent - head.length);

    bool awaits_room = has_output(wire) && !(wire->tls && SSL_want_read(wire->tls));
    if (awaits_room != wire->awaits_room) {
        wire->awaits_room = awaits_room;
        watch(wire, EPOLL_CTL_MOD);
    }
}

void wire_send(struct wire *wire, struct slice head, struct slice body) {
    buffer_append(&wire->output, head);
    if (wire->tls || body.length <= KIB)
        buffer_append(&wire->output, body);
    else
        wire->body = body;
    flush(wire);
}

void wire_skip(struct wire *wire, uint64_t count) {
    wire->skipping = count;
    if (!count)
        wire->on_skipped(wire);
}

/* Returns the bytes that make no whole message yet. */
static struct slice deliver(struct wire *wire, struct slice bytes) {
    for (size_t used = 1; used && bytes.length && !wire->closing; bytes = slice_after(bytes, used)) {
        if (wire->skipping) {
            used = SMALLER(wire->skipping, bytes.length);
            wire_skip(wire, wire->skipping - used);
        } else {
            used = wire->on_bytes(wire, bytes);
        }
    }
    return bytes;
}

static void receive(struct wire *wire) {
    static char scratch[READ_SIZE];
    if (wire->skipping && !wire->tls) {
        wire_skip(wire, wire->skipping - moved(wire, recv(wire->fd, NULL, wire->skipping, MSG_TRUNC)));
        return;
    }
    size_t length;
    do {
        length = moved(wire, wire->tls ? SSL_read(wire->tls, scratch, sizeof scratch)
                                       : recv(wire->fd, scratch, sizeof scratch, 0));
        struct slice bytes = {scratch, length};
        struct buffer earlier = buffer_take(&wire->input);
        if (buffer_length(&earlier)) {
            buffer_append(&earlier, bytes);
            bytes = buffer_bytes(&earlier);
        }
        buffer_append(&wire->input, deliver(wire, bytes));
        buffer_clear(&earlier);
    } while (length && wire->tls && !wire->closing && SSL_has_pending(wire->tls));
}

static void serve(struct wire *wire, uint32_t events) {
    if (wire->on_accept) {
        for (int fd; (fd = accept4(wire->fd, NULL, NULL, SOCK_NONBLOCK)) >= 0;)
            wire->on_accept(wire, fd);
        return;
    }
    if (events != EPOLLOUT && !wire->closing)
        receive(wire);
    if (has_output(wire) && !wire->closing)
        flush(wire);
    if (wire->closing) {
        SSL_free(wire->tls);
        close(wire->fd);
        buffer_clear(&wire->input);
        buffer_clear(&wire->output);
        wire->on_closed(wire);
    }
}

void wires_turn(uint64_t deadline_ns) {
    uint64_t now_ns = clock_ns();
    uint64_t wait_ns = deadline_ns > now_ns ? SMALLER(deadline_ns - now_ns, LONGEST_WAIT_NS) : 0;
    struct epoll_event events[EVENTS_PER_TURN];
    int count =
        epoll_pwait2(poller(), events, EVENTS_PER_TURN, &(struct timespec){.tv_nsec = (long)wait_ns}, NULL);
    if (count < 0 && errno == EINTR)
        return;
    must(count, "epoll_pwait2");
    for (int i = 0; i < count; i++)
        serve(events[i].data.ptr, events[i].events);
}

struct slice filler_new(size_t length) {
    return (struct slice){memset(memory_new(length + 1, 1), 'x', length), length};
}
