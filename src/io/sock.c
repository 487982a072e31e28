/* What a sock does on either driver.
 *
 *   in:   driver -> sock_did_receive -> [TLS] -> offer -> on_read, and what is not used -> held
 *   out:  sock_write -> queued -> [TLS] -> sending -> driver -> sock_did_send -> on_sent
 */
#include "io/sock.h"

#include <errno.h>
#include <netinet/tcp.h>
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
    /* And from this one on, so does the extra TLS record for what was queued before. */
    ENCRYPT_THROUGH_SIZE = 32 * KIB,
    CONGESTED_SIZE = 48 * KIB,
};

static _Thread_local struct buffer touched; /* Of pointers to socks. */

static _Thread_local char received[READ_SIZE], decrypted[READ_SIZE];

void sock_touch(struct sock *sock) {
    if (sock->touched)
        return;
    sock->touched = true;
    buffer_append(&touched, (struct slice){(const char *)&sock, sizeof(struct sock *)});
}

struct sock *sock_adopt(int fd, const struct sock_events *events, void *owner) {
    struct sock *sock = memory_new(1, loop_driver->sock_size);
    *sock = (struct sock){
        .events = events, .owner = owner, .fd = fd, .input = INPUT_OPEN, .polled = loop_driver->polls};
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
    sock->input = INPUT_CONNECTING;
    return sock;
}

void sock_did_connect(struct sock *sock) {
    int error = -sock->fd;
    if (sock->fd >= 0)
        getsockopt(sock->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    sock->input = error ? INPUT_END_REPORTED : INPUT_OPEN;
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

/* ---- State ---- */

enum input_state sock_input(const struct sock *sock) {
    return sock->input;
}

enum output_state sock_output(const struct sock *sock) {
    return sock->output;
}

int sock_send_error(const struct sock *sock) {
    return sock->send_error;
}

bool sock_is_paused(const struct sock *sock) {
    return sock->paused;
}

bool sock_is_closed(const struct sock *sock) {
    return sock->closed;
}

struct tls *sock_tls(const struct sock *sock) {
    return sock->tls;
}

int sock_descriptor(const struct sock *sock) {
    return sock->fd;
}

const struct sock_events *sock_events(const struct sock *sock) {
    return sock->events;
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
    if (sock->input == INPUT_END_REPORTED)
        sock->input = INPUT_ENDED;
    sock_touch(sock);
}

bool sock_wants_input(const struct sock *sock) {
    /* A multishot receive goes on while nothing is held: its reads are small, and it notices a reset. */
    bool stopped = sock->paused && (sock->polled || buffer_length(&sock->held));
    return !stopped && sock->input == INPUT_OPEN;
}

static void end_input(struct sock *sock, int error) {
    if (sock->input != INPUT_END_REPORTED)
        sock->input = INPUT_ENDED;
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
    while (!sock->closed && !sock_input_has_ended(sock) && (input.length || tls_has_input(sock->tls))) {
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
    if (sock->closed || sock_input_has_ended(sock))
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
    if (moved || sock_input_has_ended(sock)) {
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

bool sock_holds_input(const struct sock *sock) {
    return buffer_length(&sock->held);
}

bool sock_has_input(const struct sock *sock) {
    int waiting = 0;
    if (sock->last_read_full)
        ioctl(sock->fd, FIONREAD, &waiting);
    return waiting > 0;
}

static void settle_input(struct sock *sock) {
    if (sock->reoffer) {
        sock->reoffer = false;
        deliver(sock, SLICE_EMPTY);
    }
    bool all_offered = !buffer_length(&sock->held) || (!sock->paused && !sock->reoffer);
    if (sock->closed || sock->input != INPUT_ENDED || !all_offered)
        return;
    sock->input = INPUT_END_REPORTED;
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

/* Encrypts the queue, and then `bytes`. */
static void encrypt_output(struct sock *sock, struct slice bytes) {
    if (!tls_encrypt(sock->tls, buffer_bytes(&sock->queued), bytes)) {
        sock->send_error = EPROTO;
        sock->report_sent = true;
        end_input(sock, EPROTO);
    }
    buffer_clear(&sock->queued);
}

void sock_write(struct sock *sock, struct slice bytes) {
    if (sock->tls && bytes.length >= ENCRYPT_THROUGH_SIZE)
        encrypt_output(sock, bytes);
    else if (!sock->tls && bytes.length >= WRITE_THROUGH_SIZE && !buffer_length(&sock->sending) &&
             !sock->send_error)
        buffer_append(&sock->queued, write_through(sock, bytes));
    else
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
    if (sock->output == OUTPUT_OPEN)
        sock->output = OUTPUT_SHUTTING_DOWN;
    sock->report_sent = true;
    sock_touch(sock);
}

size_t sock_unsent(const struct sock *sock) {
    return buffer_length(&sock->queued) + buffer_length(&sock->sending) +
           (sock->tls ? tls_unsent(sock->tls) : 0);
}

bool sock_is_congested(const struct sock *sock) {
    return sock_unsent(sock) >= CONGESTED_SIZE;
}

bool sock_may_have_sent(const struct sock *sock) {
    return sock->has_sent || buffer_length(&sock->sending);
}

void sock_forget_sent(struct sock *sock) {
    sock->has_sent = false;
}

int sock_send_flags(const struct sock *sock) {
    /* MSG_MORE lets the last bytes share a packet with the FIN. */
    return MSG_NOSIGNAL | (sock->output == OUTPUT_OPEN ? 0 : MSG_MORE);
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
        encrypt_output(sock, SLICE_EMPTY);
        if (sock->output != OUTPUT_OPEN)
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
    bool shuts_down = sock->output == OUTPUT_SHUTTING_DOWN;
    if (shuts_down)
        sock->output = OUTPUT_SHUT_DOWN;
    if (sock->report_sent) {
        sock->report_sent = false;
        sock->events->on_sent(sock->owner);
    }
    if (shuts_down && !sock->closed)
        shutdown(sock->fd, SHUT_WR);
}

const char *sock_error_text(const struct sock *sock, int error) {
    return error == EPROTO && sock->tls ? tls_error_text(sock->tls) : strerror(error);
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
        if (sock->input == INPUT_CONNECTING)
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
    struct buffer due = buffer_take(&touched);
    struct sock *const *socks = (struct sock *const *)buffer_bytes(&due).data;
    size_t count = buffer_length(&due) / sizeof(struct sock *);
    for (size_t i = 0; i < count; i++)
        settle(socks[i]);
    buffer_clear(&due);
    return count > 0;
}
