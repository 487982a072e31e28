/* A connected stream socket, plain or TLS, on either driver.
 *
 * Events come only from the loop, never from inside a call made here, so a handler may do anything to any
 * sock. Writes are queued, and leave in one send when the loop settles. An idle sock holds no buffer. */
#pragma once

#include "base/address.h"
#include "base/buffer.h"

struct sock;
struct tls;

struct sock_events {
    /* Ends sock_connect(), or a TLS handshake with a server. After an error only sock_close() is left. */
    void (*on_connect)(void *owner, int error);
    /* Offers input, which is valid during the call, and returns how much was used. The rest is offered again
     * at once if some was used, and otherwise when more has come behind it or the sock is resumed. */
    size_t (*on_read)(void *owner, struct slice input);
    /* Optional. Much input seems to be waiting, which the owner may move with sock_splice() instead of being
     * offered it. Returns how much it moved. */
    size_t (*on_bulk)(void *owner);
    /* No more input will come, and what came has been offered. `error` is 0 after an orderly close. */
    void (*on_end)(void *owner, int error);
    /* The queue is empty, after the sock was congested, was shut down, or had a `send_error`. */
    void (*on_sent)(void *owner);
    /* The one event after sock_close(). The owner releases itself here, when nothing on the stack uses it. */
    void (*on_closed)(void *owner);
};

struct sock {
    const struct sock_events *events;
    void *owner;
    struct buffer queued;  /* Written, and not yet with the driver. */
    struct buffer sending; /* With the driver, which owns these bytes until it reports. */
    struct buffer held;    /* Input that the owner has not used. */
    struct tls *tls;
    struct sock *next_touched;
    int fd;
    uint32_t sent_at_ms; /* The low bits of the clock. */

    /* Small, since an idle connection costs little else. First what owners may read. */
    uint8_t receive_error, send_error;
    bool closed : 1, connecting : 1, paused : 1;
    bool input_ended : 1, end_reported : 1;
    bool shutdown_wanted : 1, shutdown_done : 1;

    /* sock.c's. */
    bool touched : 1;
    bool reoffer : 1, report_sent : 1; /* To be done when the loop settles. */
    bool has_sent : 1;
    bool last_read_large : 1, last_read_full : 1, last_read_spliced : 1;

    /* The driver's. */
    bool polled : 1; /* It is read in large pieces when it is ready, not by a multishot receive. */
    bool connect_armed : 1, send_armed : 1, receive_armed : 1, receive_cancelled : 1, receive_limited : 1;
    bool registered : 1;
    uint8_t operations : 3; /* In the kernel. */
    uint8_t sends : 5;      /* Counted until it is registered. */
    uint8_t send_step : 2;  /* What `send_armed` stands for. */
    uint8_t window;         /* When it was last read from. */
    uint8_t small_reads;    /* In a row, while it is polled. */
};

/* Takes over a non-blocking descriptor. */
struct sock *sock_adopt(int fd, const struct sock_events *events, void *owner);
/* Any failure is reported to `on_connect`. EADDRNOTAVAIL means that no port is free: a host that has no
 * address to connect from, as when IPv6 is off, gives ENETUNREACH. */
struct sock *sock_connect(const union socket_address *address, const struct sock_events *events, void *owner);
/* Takes over `tls`. Input that has not been used yet is the start of the handshake. */
void sock_start_tls(struct sock *sock, struct tls *tls);
/* Gives the sock to a new owner, who is offered the input that is left. */
void sock_hand_over(struct sock *sock, const struct sock_events *events, void *owner);

/* A paused sock offers no input, and soon stops reading. */
void sock_pause(struct sock *sock, bool paused);
/* Has `on_end` reported once more, if it already was. */
void sock_repeat_end(struct sock *sock);

/* The queue, for the caller to append to now. */
struct buffer *sock_queue(struct sock *sock);
void sock_write(struct sock *sock, struct slice bytes);
/* Writes up to `limit` bytes of a sock's input to a plain sock without copying them, and returns how many. */
size_t sock_splice(struct sock *from, struct sock *to, size_t limit);
/* Whether the last read left input in the kernel. */
bool sock_has_input(const struct sock *sock);
enum peer_state { PEER_OPEN, PEER_HALF_CLOSED, PEER_RESET };
/* For a sock that is paused or past its end, and so would not be told. */
enum peer_state sock_peer_state(const struct sock *sock);
/* These two have the sock fail once its peer's host has answered nothing for `limit_ms`. The first covers an
 * idle connection. The second covers data in transit, and must be called every third of that time. */
void sock_keep_alive(const struct sock *sock, uint64_t limit_ms);
void sock_limit_retransmission(const struct sock *sock, uint64_t limit_ms);
/* Closes the sending side once the queue is empty. `on_sent` follows. */
void sock_shutdown(struct sock *sock);

size_t sock_unsent(const struct sock *sock);

/* Whether the writer should wait for `on_sent`. */
static inline bool sock_is_congested(const struct sock *sock) {
    return sock_unsent(sock) >= 48 * KIB;
}

/* Whether any byte may have left since sock_forget_sent(). */
static inline bool sock_may_have_sent(const struct sock *sock) {
    return sock->has_sent || buffer_length(&sock->sending);
}

static inline void sock_forget_sent(struct sock *sock) {
    sock->has_sent = false;
}

/* How long ago the peer last took data from the kernel. A slow reader can keep this low for a long time
 * between two `on_sent` events. */
uint32_t sock_quiet_ms(const struct sock *sock);
/* Describes an error that an event reported. */
const char *sock_error_text(const struct sock *sock, int error);

/* Drops what is unsent. */
void sock_close(struct sock *sock);
/* Closes with a reset, which the peer cannot take for the end of a message. */
void sock_abort(struct sock *sock);
