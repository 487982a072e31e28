/* One connection to a backend. Private to dial/. */
#pragma once

#include "base/deadline.h"
#include "dial/dial.h"
#include "http/carrier.h"

/* Unless `backend_idle` is set, a connection that has been unused for this long is old. */
enum { RECENT_MS = 1000 };

enum age {
    AGE_RECENT,
    AGE_NEW,     /* Nothing shows yet that the backend's program has accepted it. */
    AGE_STALLED, /* It has been new for too long. */
    AGE_OLD,     /* The backend may be about to close it. It stays old until a response comes on it. */
};

struct connection {
    struct list link;       /* In one of the slot's lists, while it can take a dial. */
    struct list everywhere; /* In the thread's list. */
    struct list private;    /* In its client's list, if it serves that client alone. */
    struct list starving;   /* In the thread's line, while it is STARVED. */
    enum { STARVED, CONNECTING, SECURING, GREETING, OPEN, CLOSED } state;
    struct endpoint *endpoint;
    enum protocol protocol;
    enum dial_mode mode; /* Of the last dial that joined it. */
    bool is_shared;      /* Only these are pooled, and only they count toward the backend's health. */
    struct sock *sock;
    struct carrier *carrier;
    unsigned socks_open; /* More than one while an attempt that failed is closing. */
    unsigned socket, attempts;
    struct failure failure; /* The most telling one of its attempts. */
    struct list waiters;
    uint32_t waiter_count;
    uint64_t connect_ms;
    uint64_t idle_ms; /* Its pool's `backend_idle`, or 0 if that is not set. */
    struct deadline deadline;

    /* aging.c's. */
    enum age age;
    uint64_t old_since_ms;
    struct deadline doubt; /* Runs while one that is not recent waits for a response. */
};

/* aging.c */
void aging_start(struct connection *connection);
/* Makes it recent. Also called when it closes. */
void aging_reset(struct connection *connection);
/* For one that is unused at its deadline. Returns whether it is kept, as an old one with a new deadline. */
bool aging_keep(struct connection *connection);
/* For an old one that is given a request. If it turns out to be dead, its streams soon fail. */
void aging_test(struct connection *connection);
/* Has every thread close its old connections. */
void aging_note_shortage(void);
