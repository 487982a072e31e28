/* What the loop, socks and acceptors share with the two drivers, uring.c and libuv.c. Private to io/. */
#pragma once

#include "io/acceptor.h"
#include "io/loop.h"
#include "io/sock.h"

/* Kept small, since an idle connection costs little else. */
struct sock {
    const struct sock_events *events;
    void *owner;
    struct buffer queued;  /* Written, and not yet given to the driver. */
    struct buffer sending; /* Given to the driver, which owns these bytes until it reports. */
    struct buffer held;    /* Input that the owner has not used. */
    struct tls *tls;
    int fd;              /* A negated error if no connect could be started. */
    uint32_t sent_at_ms; /* The low bits of the clock at the last send. */
    uint8_t receive_error, send_error;

    enum input_state input : 2;
    enum output_state output : 2;
    bool paused : 1, closed : 1;
    bool has_sent : 1; /* Since sock_forget_sent(). */
    bool polled : 1;   /* The driver waits for it to be readable, and then calls sock_read_now(). */

    /* What is to be done when the loop settles. */
    bool touched : 1;     /* It is in the list of socks to update. */
    bool reoffer : 1;     /* Offer the held input again. */
    bool report_sent : 1; /* Call `on_sent` if the queue is empty. */

    /* What the last read was like, which decides whether to splice next, and how much to read. */
    bool last_read_large : 1, last_read_full : 1, last_read_spliced : 1;
};

struct driver {
    size_t sock_size; /* A driver may keep state of its own behind the sock, which starts zeroed. */
    bool polls;       /* Whether a new sock is `polled`. */
    int (*open)(void);
    void (*run)(void);
    void (*close)(void);

    /* Starts and stops operations to match the sock's state. Called only while the loop settles. */
    void (*sock_update)(struct sock *sock);
    /* Closes the descriptor, and calls sock_free() when the kernel has let go of the sock. */
    void (*sock_close)(struct sock *sock);

    void (*acceptor_start)(struct acceptor *acceptor);
    /* Calls acceptor_stopped() when no more connections will come. */
    void (*acceptor_stop)(struct acceptor *acceptor);
};

extern const struct driver libuv_driver, uring_driver;
extern _Thread_local const struct driver *loop_driver;

/* Runs deadlines and tasks and updates socks, until none is left. Returns false when the loop should end. */
bool loop_settle(void);
/* Counts the socks and acceptors that keep the loop running. */
void loop_hold(void);
void loop_release(void);

/* Updates the socks that changed, and returns whether there were any. */
bool socks_settle(void);
/* Has the sock updated when the loop settles. */
void sock_touch(struct sock *sock);
bool sock_wants_input(const struct sock *sock);
int sock_send_flags(const struct sock *sock);
void sock_free(struct sock *sock);

/* What a driver reports. A `result` is a count of bytes or a negated error. */
void sock_did_connect(struct sock *sock);
void sock_did_receive(struct sock *sock, const char *data, ssize_t result);
void sock_did_send(struct sock *sock, ssize_t result);
/* Reads from a sock that is known to be readable, and returns how many bytes came. */
size_t sock_read_now(struct sock *sock);

/* `result` is a descriptor or a negated error. */
void acceptor_did_accept(struct acceptor *acceptor, int result, const union socket_address *peer);
void acceptor_stopped(struct acceptor *acceptor);
