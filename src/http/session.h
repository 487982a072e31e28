/* HTTP on one connection to a backend: a source of streams. */
#pragma once

#include "http/stream.h"
#include "io/sock.h"

struct session;

struct session_events {
    /* One of the session's public members has changed. It may be called from inside stream_close(). */
    void (*on_change)(void *owner);
    /* The only event after session_close(). */
    void (*on_closed)(void *owner);
};

struct session_ops {
    struct stream *(*open_stream)(struct session *session);
    void (*close)(struct session *session);
};

struct session {
    const struct session_ops *ops;
    const struct session_events *events;
    void *owner;
    struct sock *sock;
    bool is_private; /* Its owner sets this if it serves one client alone. */

    uint32_t streams;      /* Open now. */
    uint32_t stream_limit; /* How many may be open at once. With HTTP/2, 0 until SETTINGS have come. */
    const char *retired;   /* Why it takes no more streams, or NULL. */
};

/* Both take over a connected sock. */
struct session *http1_session_new(struct sock *sock, const struct session_events *events, void *owner);
struct session *http2_session_new(struct sock *sock, const struct session_events *events, void *owner);

static inline bool session_has_room(const struct session *session) {
    return !session->retired && session->streams < session->stream_limit;
}

/* Only when it has room. The caller owns the stream, and must send its head in the same turn of the loop. */
static inline struct stream *session_open_stream(struct session *session) {
    return session->ops->open_stream(session);
}

/* Only when no stream has an owner. */
static inline void session_close(struct session *session) {
    session->ops->close(session);
}
