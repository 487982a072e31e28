/* What HTTP/2 does the same way toward a client and toward a backend: frames, flow control, and the life of
 * a stream. nghttp2 does the protocol.
 *
 * Only a stream's window is ever held back, never the connection's, so a stalled stream blocks no other. */
#pragma once

#include "base/deadline.h"
#include "http/http2/heads.h"
#include "http/http2/stream_ids.h"
#include "io/loop.h"
#include "io/sock.h"

enum { HTTP2_STREAMS_MAX = 128 };

struct http2_connection;

/* It is freed when both its owner and nghttp2 are done with it. */
struct http2_stream {
    struct stream stream;
    struct list link;
    struct http2_connection *connection;
    int32_t id;
    uint32_t unconsumed;  /* Received while paused, and not yet given back to the peer's window. */
    struct buffer output; /* Waiting for window, or for room in the sock. */
    struct head *trailers;
    uint64_t sent_at_ms;
    const char *fault; /* How the peer broke the protocol on it. */

    bool owned, open;
    bool asked_head, has_body;
    bool sent_head, sent_all, deferred, paused, failed;
    bool received_any, received_head, received_all, had_grace;
};

struct http2_side {
    /* A whole head other than trailers has come, and is in the connection's block. */
    void (*on_head)(struct http2_stream *stream, bool ended);
    /* Settings, a GOAWAY, or the end of a stream has changed what the connection can do. */
    void (*on_change)(struct http2_connection *connection);
    /* Nothing more can be sent or received. It is to call http2_fail_streams(), and may free the connection.
     */
    void (*on_finished)(struct http2_connection *connection, const struct failure *failure);
    void (*send_head)(struct stream *stream, const struct head *head);
    bool faces_client;
};

struct http2_connection {
    const struct http2_side *side;
    struct stream_ops stream_ops;
    nghttp2_session *nghttp2;
    struct sock *sock;
    struct task flush;
    struct deadline upload_grace;
    struct list streams;
    uint32_t stream_count, owned_count;
    struct field_block block;
    struct stream_ids ids;       /* Of a client. */
    int32_t arriving_id;         /* Of the request whose head is partly here, or 0. */
    uint64_t sent_at_ms;         /* When data last left. */
    uint64_t faults_forgiven_ms; /* When the streams that the peer has broken so far no longer count. */
    const char *fault;
    bool has_settings, has_served, has_flushed, has_bad_id, finished;
};

void http2_connection_open(struct http2_connection *connection, const struct http2_side *side,
                           struct sock *sock);
/* Not from inside an event. */
void http2_connection_free(struct http2_connection *connection);
void http2_receive(struct http2_connection *connection, struct slice input);
/* Has what nghttp2 has queued written when the loop settles. */
void http2_flush_soon(struct http2_connection *connection);
/* Sends GOAWAY, and then finishes. */
void http2_say_goodbye(struct http2_connection *connection);
/* Resets the streams that have no owner and have sent nothing for that long. */
void http2_cancel_stalled_streams(struct http2_connection *connection, uint64_t patience_ms);
/* Calls the side's `on_finished`, once. */
void http2_finish(struct http2_connection *connection, enum cause cause, const char *reason);
/* Fails every stream. Nothing is received or sent afterwards. */
void http2_fail_streams(struct http2_connection *connection, const struct failure *failure);

struct http2_stream *http2_stream_new(struct http2_connection *connection);
/* Notes that the stream has an owner, who will close it. */
void http2_stream_lend(struct http2_stream *stream);
void http2_stream_fail(struct http2_stream *stream, struct failure failure);
/* What to submit with a head that has a body. */
nghttp2_data_provider http2_stream_body(struct http2_stream *stream);
