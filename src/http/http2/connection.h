/* What HTTP/2 does the same way toward a client and toward a backend: frames, flow control, and the limits
 * on a peer. nghttp2 does the protocol.
 *
 * Only a stream's window is ever held back, never the connection's, so a stalled stream blocks no other. */
#pragma once

#include "base/deadline.h"
#include "http/http2/heads.h"
#include "http/http2/stream.h"
#include "http/http2/stream_ids.h"
#include "io/loop.h"
#include "io/sock.h"

enum { HTTP2_STREAMS_MAX = 128, HTTP2_FRAME_HEADER_SIZE = 9 };

/* What differs between a connection with a client and one with a backend. */
struct http2_side {
    /* A whole head other than trailers has come, and is in the connection's block. */
    void (*on_head)(struct http2_stream *stream, bool ended);
    /* Settings, a GOAWAY, or the end of a stream has changed what the connection can do. */
    void (*on_change)(struct http2_connection *connection);
    /* Nothing more can be sent or received. This must call http2_fail_streams(), and may then free the
     * connection. */
    void (*on_finished)(struct http2_connection *connection, const struct failure *failure);
    void (*send_head)(struct stream *stream, const struct head *head);
    bool faces_client;
};

struct http2_connection {
    const struct http2_side *side;
    struct stream_ops stream_ops;
    nghttp2_session *session;
    struct sock *sock;
    struct task flush;
    struct deadline upload_grace; /* Runs while a client goes on uploading after its response. */
    struct list streams;
    uint32_t stream_count, owned_count;
    struct field_block *block;   /* The head or trailers that are arriving, or NULL. */
    struct stream_ids ids;       /* The ids that a client has used. */
    int32_t arriving_id;         /* The stream whose request head is partly here, or 0. */
    uint64_t sent_at_ms;         /* When data last left. */
    uint64_t faults_forgiven_ms; /* When the streams that the peer has broken so far no longer count. */
    const char *fault;           /* How the peer broke the protocol, or NULL. */
    bool has_settings;           /* The peer's SETTINGS have come. */
    bool has_served;             /* A whole message has come. */
    bool has_flushed;            /* Our own SETTINGS have been written. */
    bool has_bad_id;             /* `ids` has refused a stream's id. */
    bool finished;               /* Nothing more is sent or received. */
};

void http2_connection_open(struct http2_connection *connection, const struct http2_side *side,
                           struct sock *sock);
/* Must not be called from inside one of its events. */
void http2_connection_free(struct http2_connection *connection);
void http2_receive(struct http2_connection *connection, struct slice input);
/* Writes nghttp2's queued frames to the sock when the loop settles. */
void http2_flush_soon(struct http2_connection *connection);
/* Sends GOAWAY, and then finishes. */
void http2_say_goodbye(struct http2_connection *connection);
/* Calls the side's `on_finished`, once. */
void http2_finish(struct http2_connection *connection, enum cause cause, const char *reason);
/* Fails every stream. Nothing is received or sent afterwards. */
void http2_fail_streams(struct http2_connection *connection, const struct failure *failure);
