#include "wire.h"

#include <err.h>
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

static void skip(struct wire *wire, uint64_t count) {
    wire->skipping = count;
    if (!count)
        wire->on_skipped(wire);
}

void wire_skip_body(struct wire *wire, const struct head *head) {
    wire->body_size = head->content_length;
    wire->skips_chunks = head->chunked;
    if (!head->chunked)
        skip(wire, head->content_length);
}

/* Returns the length of the chunk that `bytes` starts with, or 0 if it is not all there. */
static size_t skip_chunk(struct wire *wire, struct slice bytes) {
    const char *line_end = memchr(bytes.data, '\n', bytes.length);
    if (!line_end)
        return 0;
    struct slice data = {line_end + 1, strtoul(bytes.data, NULL, 16)};
    size_t length = (size_t)(data.data - bytes.data) + data.length + strlen("\r\n");
    if (length > bytes.length)
        return 0;
    if (wire->on_chunk)
        wire->on_chunk(wire, data);
    wire->body_size += data.length;
    wire->skips_chunks = data.length > 0;
    if (!wire->skips_chunks)
        wire->on_skipped(wire);
    return length;
}

/* Returns the bytes that make no whole message yet. */
static struct slice deliver(struct wire *wire, struct slice bytes) {
    for (size_t used = 1; used && bytes.length && !wire->closing; bytes = slice_after(bytes, used)) {
        if (wire->skipping) {
            used = SMALLER(wire->skipping, bytes.length);
            skip(wire, wire->skipping - used);
        } else if (wire->skips_chunks) {
            used = skip_chunk(wire, bytes);
        } else {
            used = wire->on_bytes(wire, bytes);
        }
    }
    return bytes;
}

static void receive(struct wire *wire) {
    static char scratch[READ_SIZE];
    if (wire->skipping && !wire->tls) {
        skip(wire, wire->skipping - moved(wire, recv(wire->fd, NULL, wire->skipping, MSG_TRUNC)));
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

struct slice filler_in_chunks(size_t length, size_t chunk_size) {
    struct slice filler = filler_new(length);
    if (!chunk_size)
        return filler;
    struct buffer body = {0};
    for (struct slice rest = filler; rest.length;
         rest = slice_after(rest, SMALLER(chunk_size, rest.length))) {
        struct slice data = slice_first(rest, chunk_size);
        buffer_format(&body, "%zx\r\n%.*s\r\n", data.length, (int)data.length, data.data);
    }
    buffer_append(&body, LAST_CHUNK);
    free((void *)filler.data);
    return buffer_bytes(&body);
}

SSL_CTX *wire_tls_context_new(const SSL_METHOD *method) {
    SSL_CTX *context = memory_check(SSL_CTX_new(method));
    if (!SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(context, argument_text("cipher")) ||
        !SSL_CTX_set1_groups_list(context, (char *)argument_text("group")))
        errx(2, "OpenSSL refuses that cipher or group");
    SSL_CTX_set_mode(context, SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_read_ahead(context, 1);
    return context;
}

void wire_use_tls(struct wire *wire, SSL_CTX *context) {
    wire->tls = memory_check(SSL_new(context));
    SSL_set_fd(wire->tls, wire->fd);
    if (SSL_is_server(wire->tls))
        SSL_set_accept_state(wire->tls);
    else
        SSL_set_connect_state(wire->tls);
}
