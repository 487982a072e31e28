/* What a sock does on either driver.
 *
 *   in:   driver -> sock_did_receive -> [TLS] -> offer -> on_read, and what is not used -> held
 *   out:  sock_write -> queued -> [TLS] -> sending -> driver -> sock_did_send -> on_sent
 */
#include "io/sock.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/deadline.h"
#include "base/memory.h"
#include "io/driver.h"
#include "io/pipe.h"
#include "io/tls.h"

enum {
    READ_SIZE = 192 * KIB,
    HEAD_READ_SIZE = 4 * KIB,
    SPLICES_PER_TURN = 8,
    /* From this size on, a system call of its own costs less than a copy into the queue. */
    WRITE_THROUGH_SIZE = 16 * KIB,
};

_Static_assert(sizeof(struct sock) <= 120, "one byte more costs each idle connection 16");

static _Thread_local struct { struct sock *first, *last; } touched;

static _Thread_local char received[READ_SIZE], decrypted[READ_SIZE];

void sock_touch(struct sock *sock) {
    if (sock->touched)
        return;
    sock->touched = true;
    sock->next_touched = NULL;
    *(touched.first ? &touched.last->next_touched : &touched.first) = sock;
    touched.last = sock;
}

struct sock *sock_adopt(int fd, const struct sock_events *events, void *owner) {
    struct sock *sock = memory_new(1, loop_driver->sock_size);
    *sock = (struct sock){.events = events, .owner = owner, .fd = fd, .polled = loop_driver->polls};
    loop_hold();
    sock_touch(sock);
    return sock;
}

/* Connecting a datagram socket sends nothing, and takes no TCP port. */
static bool lacks_source_address(const union socket_address *address) {
    int fd = socket(address->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    bool lacks = connect(fd, &address->any, socket_address_length(address)) != 0 && errno == EADDRNOTAVAIL;
    close(fd);
    return lacks;
}

/* Returns a descriptor or a negated error. */
static int start_connect(const union socket_address *address) {
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    int error = loop_admits_descriptor(fd) ? 0 : EMFILE;
    if (!error && connect(fd, &address->any, socket_address_length(address)) != 0 && errno != EINPROGRESS)
        error = errno;
    if (error) {
        close(fd);
        return error == EADDRNOTAVAIL && lacks_source_address(address) ? -ENETUNREACH : -error;
    }
    if (address->any.sa_family != AF_UNIX)
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return fd;
}

struct sock *sock_connect(const union socket_address *address, const struct sock_events *events,
                          void *owner) {
    struct sock *sock = sock_adopt(start_connect(address), events, owner);
    sock->connecting = true;
    return sock;
}

void sock_did_connect(struct sock *sock) {
    int error = -sock->fd;
    if (sock->fd >= 0)
        getsockopt(sock->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    sock->connecting = false;
    sock->input_ended = sock->end_reported = error != 0;
    sock_touch(sock);
    sock->events->on_connect(sock->owner, error);
}

void sock_start_tls(struct sock *sock, struct tls *tls) {
    sock->tls = tls;
    sock_touch(sock);
}

void sock_hand_over(struct sock *sock, const struct sock_events *events, void *owner) {
    sock->events = events;
    sock->owner = owner;
}

/* ---- Input ---- */

void sock_pause(struct sock *sock, bool paused) {
    if (sock->paused == paused)
        return;
    sock->paused = paused;
    sock->reoffer = !paused;
    sock_touch(sock);
}

void sock_repeat_end(struct sock *sock) {
    sock->end_reported = false;
    sock_touch(sock);
}

bool sock_wants_input(const struct sock *sock) {
    /* A multishot receive goes on while nothing is held: its reads are small, and it notices a reset. */
    bool stopped = sock->paused && (sock->polled || buffer_length(&sock->held));
    return !stopped && !sock->input_ended && !sock->connecting;
}

static void end_input(struct sock *sock, int error) {
    sock->input_ended = true;
    sock->receive_error = (uint8_t)error;
    sock_touch(sock);
}

/* Returns what the owner did not use. It stops early if the owner starts TLS. */
static struct slice offer(struct sock *sock, struct slice input) {
    const struct tls *tls = sock->tls;
    while (input.length && !sock->paused && !sock->closed && sock->tls == tls) {
        const struct sock_events *events = sock->events;
        size_t used = events->on_read(sock->owner, input);
        input = slice_after(input, used);
        if (!used && sock->events == events && sock->tls == tls)
            break;
    }
    return input;
}

static void deliver(struct sock *sock, struct slice input) {
    if (buffer_length(&sock->held)) {
        buffer_append(&sock->held, input);
        struct slice all = buffer_bytes(&sock->held);
        buffer_consume(&sock->held, all.length - offer(sock, all).length);
    } else {
        buffer_append(&sock->held, offer(sock, input));
    }
    if (sock->paused)
        sock_touch(sock);
}

static void decrypt(struct sock *sock, struct slice input) {
    while (!sock->closed && !sock->input_ended && (input.length || tls_has_input(sock->tls))) {
        bool was_connecting = tls_is_connecting(sock->tls);
        size_t length = sizeof decrypted;
        enum tls_status status = tls_decrypt(sock->tls, &input, decrypted, &length);
        if (tls_unsent(sock->tls))
            sock_touch(sock);
        if (was_connecting && !tls_is_connecting(sock->tls))
            sock->events->on_connect(sock->owner, 0);
        deliver(sock, (struct slice){decrypted, length});
        if (status == TLS_CLOSED || status == TLS_FAILED)
            end_input(sock, status == TLS_FAILED ? EPROTO : 0);
        if (status != TLS_OK)
            break;
    }
}

static void take_input(struct sock *sock, struct slice input) {
    if (sock->tls) {
        decrypt(sock, input);
        return;
    }
    deliver(sock, input);
    if (sock->tls) {
        struct buffer handshake = buffer_take(&sock->held);
        decrypt(sock, buffer_bytes(&handshake));
        buffer_clear(&handshake);
    }
}

void sock_did_receive(struct sock *sock, const char *data, ssize_t result) {
    if (sock->closed || sock->input_ended)
        return;
    sock->last_read_full = result % HEAD_READ_SIZE == 0; /* Every buffer is a multiple of that. */
    if (result > 0)
        take_input(sock, (struct slice){data, (size_t)result});
    else if (result < 0)
        end_input(sock, (int)-result);
    else /* The kernel reports a reset once, and a send may have taken the report. */
        end_input(sock,
                  sock->send_error == ECONNRESET || (sock->tls && tls_has_input(sock->tls)) ? ECONNRESET : 0);
}

static bool would_block(void) {
    return errno == EAGAIN || errno == EINTR;
}

static size_t offer_bulk(struct sock *sock) {
    size_t total = 0, moved = READ_SIZE;
    for (int i = 0; i < SPLICES_PER_TURN && moved == READ_SIZE; i++) {
        if (!sock->events->on_bulk || sock->tls || buffer_length(&sock->held) || sock->paused || sock->closed)
            break;
        moved = sock->events->on_bulk(sock->owner);
        total += moved;
    }
    return total;
}

size_t sock_read_now(struct sock *sock) {
    size_t moved = sock->last_read_large ? offer_bulk(sock) : 0;
    if (moved || sock->input_ended) {
        sock->last_read_large = moved >= HEAD_READ_SIZE;
        sock->last_read_spliced = true;
        return moved;
    }
    /* After one large body another is likely, and all but its head can be spliced too. */
    size_t room = sock->last_read_spliced ? HEAD_READ_SIZE : READ_SIZE;
    ssize_t result = recv(sock->fd, received, room, 0);
    if (result >= 0 || !would_block())
        sock_did_receive(sock, received, result < 0 ? -errno : result);
    sock->last_read_large = result >= (ssize_t)SMALLER(room, WRITE_THROUGH_SIZE);
    sock->last_read_spliced = false;
    return result > 0 ? (size_t)result : 0;
}

bool sock_has_input(const struct sock *sock) {
    int waiting = 0;
    if (sock->last_read_full)
        ioctl(sock->fd, FIONREAD, &waiting);
    return waiting > 0;
}

enum peer_state sock_peer_state(const struct sock *sock) {
    struct pollfd state = {.fd = sock->fd, .events = POLLRDHUP};
    poll(&state, 1, 0);
    if (sock->receive_error || (state.revents & POLLERR))
        return PEER_RESET;
    return sock->input_ended || (state.revents & POLLRDHUP) ? PEER_HALF_CLOSED : PEER_OPEN;
}

static void settle_input(struct sock *sock) {
    if (sock->reoffer) {
        sock->reoffer = false;
        deliver(sock, SLICE_EMPTY);
    }
    bool all_offered = !buffer_length(&sock->held) || (!sock->paused && !sock->reoffer);
    if (sock->closed || !sock->input_ended || sock->end_reported || !all_offered)
        return;
    sock->end_reported = true;
    if (sock->tls && tls_is_connecting(sock->tls))
        sock->events->on_connect(sock->owner, sock->receive_error ? sock->receive_error : ECONNRESET);
    else
        sock->events->on_end(sock->owner, sock->receive_error);
}

/* ---- Output ---- */

struct buffer *sock_queue(struct sock *sock) {
    sock_touch(sock);
    return &sock->queued;
}

/* To be called while the bytes that have left still count as unsent. */
static void note_sent(struct sock *sock) {
    sock->has_sent = true;
    sock->report_sent |= sock_is_congested(sock);
    sock->sent_at_ms = (uint32_t)clock_now_ms();
}

/* Sends the queue and then `bytes` without copying them, and returns the part of them that is left. */
static struct slice write_through(struct sock *sock, struct slice bytes) {
    struct slice queued = buffer_bytes(&sock->queued);
    struct iovec parts[] = {{(void *)queued.data, queued.length}, {(void *)bytes.data, bytes.length}};
    ssize_t sent = sendmsg(sock->fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL);
    if (sent < 0) {
        if (!would_block())
            sock->send_error = (uint8_t)errno;
        return bytes;
    }
    size_t from_queue = SMALLER((size_t)sent, queued.length);
    note_sent(sock);
    buffer_consume(&sock->queued, from_queue);
    return slice_after(bytes, (size_t)sent - from_queue);
}

void sock_write(struct sock *sock, struct slice bytes) {
    if (bytes.length >= WRITE_THROUGH_SIZE && !sock->tls && !buffer_length(&sock->sending) &&
        !sock->send_error)
        bytes = write_through(sock, bytes);
    buffer_append(&sock->queued, bytes);
    sock_touch(sock);
}

size_t sock_splice(struct sock *from, struct sock *to, size_t limit) {
    if (to->closed || to->send_error || buffer_length(&to->sending))
        return 0;
    if (buffer_length(&to->queued))
        write_through(to, SLICE_EMPTY);
    if (buffer_length(&to->queued))
        return 0;
    ssize_t length = pipe_fill(from->fd, SMALLER(limit, READ_SIZE));
    if (length < 0 && !would_block())
        end_input(from, errno);
    if (length <= 0)
        return 0;

    from->last_read_full = true;
    ssize_t sent = pipe_drain(to->fd, (size_t)length);
    if (sent > 0)
        note_sent(to);
    else if (!would_block())
        to->send_error = (uint8_t)errno;
    if (sent < length)
        pipe_empty_into(&to->queued, (size_t)(length - LARGER(sent, 0)));
    sock_touch(to);
    return (size_t)length;
}

void sock_shutdown(struct sock *sock) {
    sock->shutdown_wanted = sock->report_sent = true;
    sock_touch(sock);
}

size_t sock_unsent(const struct sock *sock) {
    return buffer_length(&sock->queued) + buffer_length(&sock->sending) +
           (sock->tls ? tls_unsent(sock->tls) : 0);
}

int sock_send_flags(const struct sock *sock) {
    /* MSG_MORE lets the last bytes share a packet with the FIN. */
    return MSG_NOSIGNAL | (sock->shutdown_wanted ? MSG_MORE : 0);
}

void sock_did_send(struct sock *sock, ssize_t result) {
    if (result < 0) {
        sock->send_error = (uint8_t)-result;
        sock->report_sent = true;
        buffer_clear(&sock->sending);
    } else {
        note_sent(sock);
        buffer_consume(&sock->sending, (size_t)result);
    }
    if (sock->report_sent || sock_unsent(sock))
        sock_touch(sock);
}

/* Gives the driver its next bytes, if it has none. */
static void load_output(struct sock *sock) {
    if (buffer_length(&sock->sending))
        return;
    buffer_clear(&sock->sending);
    if (sock->tls) {
        if (!tls_encrypt(sock->tls, buffer_bytes(&sock->queued))) {
            sock->send_error = EPROTO;
            sock->report_sent = true;
            end_input(sock, EPROTO);
        }
        buffer_clear(&sock->queued);
        if (sock->shutdown_wanted)
            tls_shutdown(sock->tls);
    }
    sock->sending = sock->tls ? tls_take_output(sock->tls) : buffer_take(&sock->queued);
    if (sock->send_error && buffer_length(&sock->sending)) {
        buffer_clear(&sock->sending);
        sock->report_sent = true;
    }
}

static void settle_output(struct sock *sock) {
    load_output(sock);
    if (buffer_length(&sock->sending))
        return;
    bool shuts_down = sock->shutdown_wanted && !sock->shutdown_done;
    sock->shutdown_done |= shuts_down;
    if (sock->report_sent) {
        sock->report_sent = false;
        sock->events->on_sent(sock->owner);
    }
    if (shuts_down && !sock->closed)
        shutdown(sock->fd, SHUT_WR);
}

uint32_t sock_quiet_ms(const struct sock *sock) {
    uint32_t quiet_ms = (uint32_t)clock_now_ms() - sock->sent_at_ms;
    struct tcp_info info;
    if (getsockopt(sock->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) != 0)
        return quiet_ms;
    /* Data alone may be retransmissions, and acknowledgements alone may answer window probes. */
    return SMALLER(quiet_ms, LARGER(info.tcpi_last_data_sent, info.tcpi_last_ack_recv));
}

const char *sock_error_text(const struct sock *sock, int error) {
    return error == EPROTO && sock->tls ? tls_error_text(sock->tls) : strerror(error);
}

/* ---- Peers that vanish ---- */

static void set_tcp_option(const struct sock *sock, int option, uint64_t value) {
    setsockopt(sock->fd, IPPROTO_TCP, option, &(int){(int)SMALLER(value, INT32_MAX)}, sizeof(int));
}

/* Probes begin after half of the time, and three must go unanswered. */
void sock_keep_alive(const struct sock *sock, uint64_t limit_ms) {
    uint64_t seconds = SMALLER(limit_ms / 1000, INT16_MAX);
    set_tcp_option(sock, TCP_KEEPIDLE, LARGER(seconds / 2, 1));
    set_tcp_option(sock, TCP_KEEPINTVL, LARGER(seconds / 6, 1));
    set_tcp_option(sock, TCP_KEEPCNT, 3);
    setsockopt(sock->fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
}

/* TCP's user timeout would also cut off a live peer that reads nothing for that long, for which other
 * timeouts allow more. So it is set only while packets are being lost. */
void sock_limit_retransmission(const struct sock *sock, uint64_t limit_ms) {
    struct tcp_info info;
    bool has_sent_lately = (uint32_t)clock_now_ms() - sock->sent_at_ms < 2 * limit_ms || sock_unsent(sock);
    if (has_sent_lately && getsockopt(sock->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) == 0)
        set_tcp_option(sock, TCP_USER_TIMEOUT, info.tcpi_retransmits ? limit_ms : 0);
}

/* ---- Closing ---- */

void sock_close(struct sock *sock) {
    sock->closed = true;
    sock_touch(sock);
}

void sock_abort(struct sock *sock) {
    setsockopt(sock->fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    sock_close(sock);
}

void sock_free(struct sock *sock) {
    buffer_clear(&sock->queued);
    buffer_clear(&sock->sending);
    buffer_clear(&sock->held);
    if (sock->tls)
        tls_free(sock->tls);
    free(sock);
    loop_release();
}

static void settle(struct sock *sock) {
    sock->touched = false;
    if (sock->closed) {
        sock->touched = true; /* For good: it must never join the list again. */
        sock->events->on_closed(sock->owner);
        if (sock->fd >= 0)
            loop_driver->sock_close(sock);
        else
            sock_free(sock);
    } else if (sock->fd < 0) {
        if (sock->connecting)
            sock_did_connect(sock);
    } else {
        settle_input(sock);
        if (!sock->closed)
            settle_output(sock);
        if (!sock->closed)
            loop_driver->sock_update(sock);
    }
}

bool socks_settle(void) {
    /* Socks that are touched meanwhile wait for the next call, after the tasks that were deferred. */
    struct sock *sock = touched.first;
    bool any = sock != NULL;
    touched.first = NULL;
    for (struct sock *next; sock; sock = next) {
        next = sock->next_touched;
        settle(sock);
    }
    return any;
}
