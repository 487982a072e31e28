#include "http/http2/connection.h"

#include <pthread.h>

#include "base/deadline.h"
#include "http/http2/allocator.h"

enum {
    STREAM_WINDOW = 192 * KIB,
    CONNECTION_WINDOW = 16 * MIB,
    /* With this many frames waiting for it, a peer is provoking replies that it does not read. */
    QUEUED_FRAMES_MAX = 2048,
    CONTINUATIONS_MAX = 8,
    /* A client may reset 1,000 streams in a burst and then 33 a second. The same goes for broken streams. */
    FAULTS_AT_ONCE = 1000,
    FAULT_FORGIVEN_MS = 30,
};

static struct http2_stream *find_stream(const struct http2_connection *connection, int32_t id) {
    return id ? nghttp2_session_get_stream_user_data(connection->session, id) : NULL;
}

void http2_flush_soon(struct http2_connection *connection) {
    if (!connection->finished)
        task_defer(&connection->flush);
}

/* A stream that the peer breaks frees its place at once, as a reset one does, although its request has
 * already cost work. So those are limited at the same rate as resets. */
static void count_fault(struct http2_connection *connection) {
    uint64_t now_ms = clock_now_ms();
    connection->faults_forgiven_ms = LARGER(connection->faults_forgiven_ms, now_ms) + FAULT_FORGIVEN_MS;
    if (connection->side->faces_client &&
        connection->faults_forgiven_ms > now_ms + (uint64_t)FAULTS_AT_ONCE * FAULT_FORGIVEN_MS) {
        connection->fault = "the peer breaks its streams too often";
        nghttp2_session_terminate_session(connection->session, NGHTTP2_ENHANCE_YOUR_CALM);
    }
}

void http2_fail_streams(struct http2_connection *connection, const struct failure *failure) {
    connection->finished = true;
    task_cancel(&connection->flush);
    for (struct list *link; (link = list_pop(&connection->streams));)
        http2_stream_lose(CONTAINER_OF(link, struct http2_stream, link), failure);
}

/* ---- Sending ---- */

/* These are the codes with which nghttp2 itself resets a stream that the peer has broken. */
static bool blames_peer(uint32_t code) {
    return code == NGHTTP2_PROTOCOL_ERROR || code == NGHTTP2_FLOW_CONTROL_ERROR ||
           code == NGHTTP2_STREAM_CLOSED || code == NGHTTP2_REFUSED_STREAM;
}

static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *context) {
    struct http2_stream *stream = find_stream(context, frame->hd.stream_id);
    if (frame->hd.type == NGHTTP2_RST_STREAM && blames_peer(frame->rst_stream.error_code))
        count_fault(context);
    if (!stream || (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
        return 0;
    stream->head_has_left = true;
    if (frame->hd.type == NGHTTP2_DATA)
        http2_stream_report_room(stream);
    return 0;
}

/* A head that nghttp2 will not send would leave its stream waiting for ever. */
static int on_frame_dropped(nghttp2_session *session, const nghttp2_frame *frame, int error, void *context) {
    struct http2_stream *stream = find_stream(context, frame->hd.stream_id);
    if (stream && error == NGHTTP2_ERR_FRAME_SIZE_ERROR)
        http2_stream_reset(stream, NGHTTP2_INTERNAL_ERROR);
    return 0;
}

void http2_finish(struct http2_connection *connection, enum cause cause, const char *reason) {
    if (connection->finished)
        return;
    connection->finished = true;
    connection->side->on_finished(connection, &(struct failure){.cause = cause, .detail = reason});
}

static void flush(struct task *task) {
    struct http2_connection *connection = CONTAINER_OF(task, struct http2_connection, flush);
    ssize_t length = 1;
    connection->has_flushed |= !sock_is_congested(connection->sock);
    while (length > 0 && !sock_is_congested(connection->sock)) {
        const uint8_t *bytes;
        length = nghttp2_session_mem_send(connection->session, &bytes);
        if (length > 0)
            buffer_append(sock_queue(connection->sock), (struct slice){(const char *)bytes, (size_t)length});
    }
    if (length < 0)
        http2_finish(connection, CAUSE_MALFORMED, nghttp2_strerror((int)length));
    else if (!nghttp2_session_want_read(connection->session) &&
             !nghttp2_session_want_write(connection->session))
        http2_finish(connection, CAUSE_CLOSED,
                     connection->fault ? connection->fault : "the HTTP/2 connection was ended");
}

/* ---- Receiving ---- */

static int on_frame_begun(nghttp2_session *session, const nghttp2_frame_hd *header, void *context) {
    struct http2_connection *connection = context;
    int32_t id = header->stream_id;
    if (header->type == NGHTTP2_HEADERS && connection->side->faces_client && id % 2 &&
        (id > connection->ids.highest || !find_stream(connection, id)))
        connection->has_bad_id |= !stream_ids_admit(&connection->ids, id);
    return 0;
}

static int on_head_begun(nghttp2_session *session, const nghttp2_frame *frame, void *context) {
    struct http2_connection *connection = context;
    field_block_free(connection->block); /* Left by a head that nghttp2 refused. */
    connection->block = field_block_new();
    bool is_request = frame->headers.cat == NGHTTP2_HCAT_REQUEST;
    struct http2_stream *stream =
        is_request ? http2_stream_new(connection) : find_stream(connection, frame->hd.stream_id);
    if (is_request) {
        stream->id = frame->hd.stream_id;
        nghttp2_session_set_stream_user_data(session, stream->id, stream);
        connection->arriving_id = connection->ids.highest_opened = stream->id;
    }
    if (stream && stream->receiving == HTTP2_RECEIVED_NOTHING)
        stream->receiving = HTTP2_RECEIVING_HEAD;
    return 0;
}

static int on_field(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                    size_t name_length, const uint8_t *value, size_t value_length, uint8_t flags,
                    void *context) {
    struct http2_connection *connection = context;
    field_block_add(connection->block, (struct slice){(const char *)name, name_length},
                    (struct slice){(const char *)value, value_length}, flags & NGHTTP2_NV_FLAG_NO_INDEX);
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data, size_t length,
                   void *context) {
    struct http2_stream *stream = find_stream(context, id);
    nghttp2_session_consume_connection(session, length);
    if (stream)
        http2_stream_receive(stream, (struct slice){(const char *)data, length});
    return 0;
}

static void on_message_frame(struct http2_stream *stream, const nghttp2_frame *frame) {
    struct http2_connection *connection = stream->connection;
    struct fields trailers = NO_FIELDS;
    bool is_head = frame->hd.type == NGHTTP2_HEADERS && stream->receiving == HTTP2_RECEIVING_HEAD;
    bool ended = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    if (ended)
        stream->receiving = HTTP2_RECEIVED_ALL;
    else if (is_head)
        stream->receiving = HTTP2_RECEIVING_BODY;

    if (is_head) {
        connection->side->on_head(stream, ended);
    } else if (frame->hd.type == NGHTTP2_HEADERS && field_block_is_too_large(connection->block)) {
        count_fault(connection);
        http2_stream_fail(stream,
                          (struct failure){CAUSE_MALFORMED, "the trailers are too large", .status = 431});
    } else if (frame->hd.type == NGHTTP2_HEADERS) {
        trailers = field_block_read_trailers(connection->block);
    }

    if (ended && stream->ownership == HTTP2_OWNED)
        stream->stream.events->on_end(stream->stream.owner, trailers);
    connection->has_served |= ended;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context) {
    struct http2_connection *connection = context;
    struct http2_stream *stream = find_stream(connection, frame->hd.stream_id);
    if (stream && (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA))
        on_message_frame(stream, frame);
    if (frame->hd.type == NGHTTP2_HEADERS) {
        field_block_free(connection->block);
        connection->block = NULL;
        connection->arriving_id = 0;
    } else if (frame->hd.type == NGHTTP2_SETTINGS || frame->hd.type == NGHTTP2_GOAWAY) {
        connection->has_settings = true;
        connection->side->on_change(connection);
    }
    return 0;
}

static int on_invalid_frame(nghttp2_session *session, const nghttp2_frame *frame, int error, void *context) {
    struct http2_connection *connection = context;
    struct http2_stream *stream = find_stream(connection, frame->hd.stream_id);
    if (stream)
        stream->fault = nghttp2_strerror(error);
    else
        connection->fault = nghttp2_strerror(error);
    return 0;
}

static int on_stream_closed(nghttp2_session *session, int32_t id, uint32_t code, void *context) {
    struct http2_connection *connection = context;
    struct http2_stream *stream = find_stream(connection, id);
    if (connection->arriving_id == id)
        connection->arriving_id = 0;
    if (!stream)
        return 0;
    if (stream->receiving != HTTP2_RECEIVED_ALL)
        connection->ids.highest_cut_short = LARGER(connection->ids.highest_cut_short, id);
    bool refused = code == NGHTTP2_REFUSED_STREAM && stream->receiving == HTTP2_RECEIVED_NOTHING;
    http2_stream_lose(stream, &(struct failure){
                                  .cause = stream->fault ? CAUSE_MALFORMED : CAUSE_CLOSED,
                                  .detail = stream->fault ? stream->fault
                                            : refused     ? "the stream was refused"
                                                          : "the stream was reset",
                                  .unprocessed = refused,
                                  .was_reset = true,
                                  .reset_code = code,
                              });
    return 0;
}

/* Tells the peer why the connection ends, without nghttp2, which may not be used after a fatal error. */
static void refuse_peer(struct http2_connection *connection, uint32_t code, const char *reason) {
    static const uint8_t settings[HTTP2_FRAME_HEADER_SIZE] = {[3] = NGHTTP2_SETTINGS};
    static const uint8_t goaway[HTTP2_FRAME_HEADER_SIZE] = {[2] = 8, [3] = NGHTTP2_GOAWAY};
    const uint32_t payload[] = {htonl((uint32_t)connection->ids.highest_opened), htonl(code)};
    struct buffer *queue = sock_queue(connection->sock);
    if (!connection->has_flushed && connection->side->faces_client) /* A server must send SETTINGS first. */
        buffer_append(queue, (struct slice){(const char *)settings, sizeof settings});
    if (connection->has_flushed || connection->side->faces_client) {
        buffer_append(queue, (struct slice){(const char *)goaway, sizeof goaway});
        buffer_append(queue, (struct slice){(const char *)payload, sizeof payload});
    }
    http2_finish(connection, CAUSE_MALFORMED, reason);
}

void http2_receive(struct http2_connection *connection, struct slice input) {
    if (connection->finished)
        return;
    ssize_t result = nghttp2_session_mem_recv(connection->session, (const uint8_t *)input.data, input.length);
    bool is_flood = result == NGHTTP2_ERR_FLOODED || result == NGHTTP2_ERR_TOO_MANY_CONTINUATIONS;
    if (result < 0)
        refuse_peer(connection, is_flood ? NGHTTP2_ENHANCE_YOUR_CALM : NGHTTP2_PROTOCOL_ERROR,
                    nghttp2_strerror((int)result));
    else if (connection->has_bad_id)
        refuse_peer(connection, NGHTTP2_PROTOCOL_ERROR, "a new stream's id is not above the earlier ones");
    else if (nghttp2_session_get_outbound_queue_size(connection->session) > QUEUED_FRAMES_MAX)
        refuse_peer(connection, NGHTTP2_ENHANCE_YOUR_CALM, "the peer provokes frames and does not read them");
    else
        http2_flush_soon(connection);
}

/* ---- The connection ---- */

static nghttp2_session_callbacks *callbacks;
static nghttp2_option *options;

static void configure_nghttp2(void) {
    nghttp2_session_callbacks_new(&callbacks);
    nghttp2_session_callbacks_set_on_begin_headers_callback(memory_check(callbacks), on_head_begun);
    nghttp2_session_callbacks_set_on_begin_frame_callback(callbacks, on_frame_begun);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_field);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_invalid_frame_recv_callback(callbacks, on_invalid_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_closed);
    nghttp2_session_callbacks_set_send_data_callback(callbacks, http2_stream_write_data);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_frame_not_send_callback(callbacks, on_frame_dropped);

    nghttp2_option_new(&options);
    nghttp2_option_set_no_auto_window_update(memory_check(options), 1);
    nghttp2_option_set_no_closed_streams(options, 1);
    /* These two are set, although they have defaults, so that the program will not start with an nghttp2 that
     * lacks them. */
    nghttp2_option_set_stream_reset_rate_limit(options, FAULTS_AT_ONCE, 1000 / FAULT_FORGIVEN_MS);
    nghttp2_option_set_max_continuations(options, CONTINUATIONS_MAX);
    nghttp2_option_set_max_send_header_block_length(options, (size_t)4 * HEAD_MAX_BYTES);
}

void http2_connection_open(struct http2_connection *connection, const struct http2_side *side,
                           struct sock *sock) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, configure_nghttp2);

    *connection = (struct http2_connection){
        .side = side,
        .stream_ops = http2_stream_ops,
        .sock = sock,
        .flush.run = flush,
        .upload_grace.on_expiry = http2_stop_unwanted_uploads,
    };
    connection->stream_ops.send_head = side->send_head;
    list_init(&connection->streams);
    (side->faces_client ? nghttp2_session_server_new3 : nghttp2_session_client_new3)(
        &connection->session, callbacks, connection, options, &http2_allocator);

    const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, STREAM_WINDOW},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, HEAD_MAX_BYTES},
        side->faces_client
            ? (nghttp2_settings_entry){NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, HTTP2_STREAMS_MAX}
            : (nghttp2_settings_entry){NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
    };
    nghttp2_submit_settings(memory_check(connection->session), NGHTTP2_FLAG_NONE, settings,
                            COUNT_OF(settings));
    nghttp2_session_set_local_window_size(connection->session, NGHTTP2_FLAG_NONE, 0, CONNECTION_WINDOW);
    http2_flush_soon(connection);
}

void http2_say_goodbye(struct http2_connection *connection) {
    nghttp2_session_terminate_session(connection->session, NGHTTP2_NO_ERROR);
    http2_flush_soon(connection);
}

void http2_connection_free(struct http2_connection *connection) {
    task_cancel(&connection->flush);
    deadline_cancel(&connection->upload_grace);
    nghttp2_session_del(connection->session);
    field_block_free(connection->block);
}
