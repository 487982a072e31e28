#include "http/http2/connection.h"

#include <pthread.h>

#include "base/block.h"
#include "base/deadline.h"
#include "http/http2/allocator.h"

enum {
    STREAM_WINDOW = 192 * KIB,
    CONNECTION_WINDOW = 16 * MIB,
    OUTPUT_HIGH_WATER = 48 * KIB,
    FRAME_HEADER_SIZE = 9,
    UPLOAD_GRACE_MS = 500,
    /* A peer that provokes this many frames without reading them is not making requests. */
    QUEUED_FRAMES_MAX = 2048,
    CONTINUATIONS_MAX = 8,
    /* A client may reset 1,000 streams at once and 33 a second, and break as many. */
    FAULTS_AT_ONCE = 1000,
    FAULT_FORGIVEN_MS = 30,
};

static struct http2_stream *find_stream(const struct http2_connection *connection, int32_t id) {
    return id ? nghttp2_session_get_stream_user_data(connection->nghttp2, id) : NULL;
}

static bool is_reporting(const struct http2_stream *stream) {
    return stream && stream->owned && !stream->failed;
}

void http2_flush_soon(struct http2_connection *connection) {
    if (!connection->finished)
        task_defer(&connection->flush);
}

/* ---- The life of a stream ---- */

struct http2_stream *http2_stream_new(struct http2_connection *connection) {
    struct http2_stream *stream = block_take(sizeof *stream);
    *stream = (struct http2_stream){
        .stream.ops = &connection->stream_ops,
        .connection = connection,
        .sent_at_ms = clock_now_ms(),
        .open = true,
    };
    list_append(&connection->streams, &stream->link);
    connection->stream_count++;
    return stream;
}

void http2_stream_lend(struct http2_stream *stream) {
    stream->owned = true;
    stream->connection->owned_count++;
}

static void free_if_unused(struct http2_stream *stream) {
    struct http2_connection *connection = stream->connection;
    if (!stream->owned && !stream->open) {
        list_remove(&stream->link);
        buffer_clear(&stream->output);
        head_free(stream->trailers);
        block_give(stream, sizeof *stream);
        connection->stream_count--;
    }
    if (!connection->finished)
        connection->side->on_change(connection);
}

/* A broken stream frees its place at once, as a reset one does, while its request has already cost work. */
static void count_fault(struct http2_connection *connection) {
    uint64_t now_ms = clock_now_ms();
    connection->faults_forgiven_ms = LARGER(connection->faults_forgiven_ms, now_ms) + FAULT_FORGIVEN_MS;
    if (connection->side->faces_client &&
        connection->faults_forgiven_ms > now_ms + (uint64_t)FAULTS_AT_ONCE * FAULT_FORGIVEN_MS) {
        connection->fault = "the peer breaks its streams too often";
        nghttp2_session_terminate_session(connection->nghttp2, NGHTTP2_ENHANCE_YOUR_CALM);
    }
}

void http2_stream_fail(struct http2_stream *stream, struct failure failure) {
    if (!is_reporting(stream))
        return;
    stream->failed = true;
    failure.unprocessed |= !stream->sent_head;
    failure.stale = failure.unprocessed || (stream->connection->finished && stream->connection->has_served);
    failure.responded = stream->received_any;
    stream->stream.events->on_failure(stream->stream.owner, &failure);
}

static void lose_stream(struct http2_stream *stream, const struct failure *failure) {
    stream->id = 0; /* So that nothing more is sent on it. */
    http2_stream_fail(stream, *failure);
    stream->open = false;
    free_if_unused(stream);
}

void http2_fail_streams(struct http2_connection *connection, const struct failure *failure) {
    connection->finished = true;
    task_cancel(&connection->flush);
    for (struct list *link; (link = list_pop(&connection->streams));)
        lose_stream(CONTAINER_OF(link, struct http2_stream, link), failure);
}

static void reset(struct http2_stream *stream, uint32_t code) {
    nghttp2_submit_rst_stream(stream->connection->nghttp2, NGHTTP2_FLAG_NONE, stream->id, code);
    http2_flush_soon(stream->connection);
}

/* A client that has its whole response gets a moment to end its upload itself, since some take a reset that
 * comes with the response for an error. Its data is dropped meanwhile. */
static void stop_unwanted_uploads(struct deadline *deadline) {
    struct http2_connection *connection = CONTAINER_OF(deadline, struct http2_connection, upload_grace);
    LIST_EACH(link, &connection->streams) {
        struct http2_stream *stream = CONTAINER_OF(link, struct http2_stream, link);
        if (stream->owned || !stream->sent_all || stream->received_all)
            continue;
        if (stream->had_grace)
            reset(stream, NGHTTP2_NO_ERROR);
        else
            deadline_set(deadline, UPLOAD_GRACE_MS);
        stream->had_grace = nghttp2_session_get_stream_local_close(connection->nghttp2, stream->id) == 1;
    }
}

void http2_cancel_stalled_streams(struct http2_connection *connection, uint64_t patience_ms) {
    LIST_EACH(link, &connection->streams) {
        struct http2_stream *stream = CONTAINER_OF(link, struct http2_stream, link);
        if (!stream->owned && clock_now_ms() - stream->sent_at_ms >= patience_ms)
            reset(stream, NGHTTP2_CANCEL);
    }
}

/* ---- Stream operations ---- */

static void resume_output(struct http2_stream *stream) {
    if (stream->deferred)
        nghttp2_session_resume_data(stream->connection->nghttp2, stream->id);
    stream->deferred = false;
    http2_flush_soon(stream->connection);
}

static bool send_data(struct stream *base, struct slice data) {
    struct http2_stream *stream = (struct http2_stream *)base;
    if (stream->has_body) {
        buffer_append(&stream->output, data);
        resume_output(stream);
    }
    return buffer_length(&stream->output) < OUTPUT_HIGH_WATER;
}

static void send_end(struct stream *base, struct fields trailers) {
    struct http2_stream *stream = (struct http2_stream *)base;
    if (trailers.count)
        stream->trailers = head_clone(&(struct head){.fields = trailers});
    stream->sent_all = true;
    resume_output(stream);
}

static void pause_stream(struct stream *base, bool paused) {
    struct http2_stream *stream = (struct http2_stream *)base;
    stream->paused = paused;
    if (!paused && stream->unconsumed && stream->id) {
        nghttp2_session_consume_stream(stream->connection->nghttp2, stream->id, stream->unconsumed);
        stream->unconsumed = 0;
        http2_flush_soon(stream->connection);
    }
}

static uint32_t quiet_ms(struct stream *base) {
    struct http2_stream *stream = (struct http2_stream *)base;
    struct http2_connection *connection = stream->connection;
    bool waits_for_sock = buffer_length(&stream->output) && sock_unsent(connection->sock) &&
                          nghttp2_session_get_stream_remote_window_size(connection->nghttp2, stream->id) > 0;
    return waits_for_sock ? sock_quiet_ms(connection->sock) : (uint32_t)(clock_now_ms() - stream->sent_at_ms);
}

static const struct sock *sock_of(struct stream *base) {
    return ((struct http2_stream *)base)->connection->sock;
}

static void close_stream(struct stream *base) {
    struct http2_stream *stream = (struct http2_stream *)base;
    struct http2_connection *connection = stream->connection;
    bool faces_client = connection->side->faces_client;
    stream->owned = false;
    connection->owned_count--;
    if (!stream->id)
        stream->open = stream->failed; /* It is being lost, or else it never sent a head. */
    else if (base->needs_http1)
        reset(stream, NGHTTP2_HTTP_1_1_REQUIRED);
    else if (!stream->sent_all || (!faces_client && !stream->received_all))
        reset(stream, faces_client ? NGHTTP2_INTERNAL_ERROR : NGHTTP2_CANCEL);
    else if (!stream->received_all && !deadline_is_set(&connection->upload_grace))
        deadline_set(&connection->upload_grace, UPLOAD_GRACE_MS);
    pause_stream(base, false);
    free_if_unused(stream);
}

/* ---- Sending ---- */

static ssize_t measure_data(nghttp2_session *nghttp2, int32_t id, uint8_t *unused, size_t room,
                            uint32_t *flags, nghttp2_data_source *source, void *context) {
    struct http2_stream *stream = source->ptr;
    size_t length = SMALLER(room, buffer_length(&stream->output));
    bool is_last = stream->sent_all && length == buffer_length(&stream->output);
    if (!length && !is_last) {
        stream->deferred = true;
        return NGHTTP2_ERR_DEFERRED;
    }
    *flags = NGHTTP2_DATA_FLAG_NO_COPY | (is_last ? NGHTTP2_DATA_FLAG_EOF : 0);
    if (is_last && stream->trailers) {
        struct field_list list;
        field_list_for_trailers(&list, stream->trailers->fields);
        nghttp2_submit_trailer(nghttp2, id, list.items, list.count);
        field_list_free(&list);
        *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
    }
    return (ssize_t)length;
}

static int write_data(nghttp2_session *nghttp2, nghttp2_frame *frame, const uint8_t *header, size_t length,
                      nghttp2_data_source *source, void *context) {
    struct http2_stream *stream = source->ptr;
    struct sock *sock = stream->connection->sock;
    buffer_append(sock_queue(sock), (struct slice){(const char *)header, FRAME_HEADER_SIZE});
    buffer_append(sock_queue(sock), slice_first(buffer_bytes(&stream->output), length));
    buffer_consume(&stream->output, length);
    stream->sent_at_ms = stream->connection->sent_at_ms = clock_now_ms();
    return sock_is_congested(sock) ? NGHTTP2_ERR_PAUSE : 0;
}

nghttp2_data_provider http2_stream_body(struct http2_stream *stream) {
    return (nghttp2_data_provider){.source.ptr = stream, .read_callback = measure_data};
}

/* These are the codes with which nghttp2 itself resets a stream that the peer has broken. */
static bool blames_peer(uint32_t code) {
    return code == NGHTTP2_PROTOCOL_ERROR || code == NGHTTP2_FLOW_CONTROL_ERROR ||
           code == NGHTTP2_STREAM_CLOSED || code == NGHTTP2_REFUSED_STREAM;
}

static int on_frame_sent(nghttp2_session *nghttp2, const nghttp2_frame *frame, void *context) {
    struct http2_stream *stream = find_stream(context, frame->hd.stream_id);
    if (frame->hd.type == NGHTTP2_RST_STREAM && blames_peer(frame->rst_stream.error_code))
        count_fault(context);
    if (!stream || (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
        return 0;
    stream->sent_head = true;
    if (frame->hd.type == NGHTTP2_DATA && is_reporting(stream) &&
        buffer_length(&stream->output) < OUTPUT_HIGH_WATER)
        stream->stream.events->on_drained(stream->stream.owner);
    return 0;
}

/* A head that nghttp2 will not send would leave its stream waiting for ever. */
static int on_frame_dropped(nghttp2_session *nghttp2, const nghttp2_frame *frame, int error, void *context) {
    struct http2_stream *stream = find_stream(context, frame->hd.stream_id);
    if (stream && error == NGHTTP2_ERR_FRAME_SIZE_ERROR)
        reset(stream, NGHTTP2_INTERNAL_ERROR);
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
        length = nghttp2_session_mem_send(connection->nghttp2, &bytes);
        if (length > 0)
            buffer_append(sock_queue(connection->sock), (struct slice){(const char *)bytes, (size_t)length});
    }
    if (length < 0)
        http2_finish(connection, CAUSE_MALFORMED, nghttp2_strerror((int)length));
    else if (!nghttp2_session_want_read(connection->nghttp2) &&
             !nghttp2_session_want_write(connection->nghttp2))
        http2_finish(connection, CAUSE_CLOSED,
                     connection->fault ? connection->fault : "the HTTP/2 connection was ended");
}

/* ---- Receiving ---- */

static int on_frame_begun(nghttp2_session *nghttp2, const nghttp2_frame_hd *header, void *context) {
    struct http2_connection *connection = context;
    int32_t id = header->stream_id;
    if (header->type == NGHTTP2_HEADERS && connection->side->faces_client && id % 2 &&
        (id > connection->ids.highest || !find_stream(connection, id)))
        connection->has_bad_id |= !stream_ids_admit(&connection->ids, id);
    return 0;
}

static int on_head_begun(nghttp2_session *nghttp2, const nghttp2_frame *frame, void *context) {
    struct http2_connection *connection = context;
    field_block_clear(&connection->block);
    if (frame->headers.cat == NGHTTP2_HCAT_REQUEST) {
        struct http2_stream *stream = http2_stream_new(connection);
        stream->id = frame->hd.stream_id;
        nghttp2_session_set_stream_user_data(nghttp2, stream->id, stream);
        connection->arriving_id = connection->ids.highest_opened = stream->id;
    }
    struct http2_stream *stream = find_stream(connection, frame->hd.stream_id);
    if (stream)
        stream->received_any = true;
    return 0;
}

static int on_field(nghttp2_session *nghttp2, const nghttp2_frame *frame, const uint8_t *name,
                    size_t name_length, const uint8_t *value, size_t value_length, uint8_t flags,
                    void *context) {
    struct http2_connection *connection = context;
    field_block_add(&connection->block, (struct slice){(const char *)name, name_length},
                    (struct slice){(const char *)value, value_length}, flags & NGHTTP2_NV_FLAG_NO_INDEX);
    return 0;
}

static int on_data(nghttp2_session *nghttp2, uint8_t flags, int32_t id, const uint8_t *data, size_t length,
                   void *context) {
    struct http2_stream *stream = find_stream(context, id);
    nghttp2_session_consume_connection(nghttp2, length);
    if (is_reporting(stream))
        stream->stream.events->on_data(stream->stream.owner, (struct slice){(const char *)data, length});
    if (stream) {
        stream->unconsumed += (uint32_t)length;
        pause_stream(&stream->stream, stream->paused);
    }
    return 0;
}

static void on_message_frame(struct http2_stream *stream, const nghttp2_frame *frame) {
    struct http2_connection *connection = stream->connection;
    struct field room[HEAD_FIELD_ROOM];
    struct head trailers = {.fields = {room, 0}};
    stream->received_all = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;

    if (frame->hd.type == NGHTTP2_HEADERS && !stream->received_head) {
        connection->side->on_head(stream, stream->received_all);
    } else if (frame->hd.type == NGHTTP2_HEADERS && field_block_is_too_large(&connection->block)) {
        count_fault(connection);
        http2_stream_fail(stream,
                          (struct failure){CAUSE_MALFORMED, "the trailers are too large", .status = 431});
    } else if (frame->hd.type == NGHTTP2_HEADERS) {
        field_block_read_trailers(&connection->block, &trailers);
    }

    if (stream->received_all && is_reporting(stream))
        stream->stream.events->on_end(stream->stream.owner, trailers.fields);
    connection->has_served |= stream->received_all;
}

static int on_frame(nghttp2_session *nghttp2, const nghttp2_frame *frame, void *context) {
    struct http2_connection *connection = context;
    struct http2_stream *stream = find_stream(connection, frame->hd.stream_id);
    if (stream && (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA))
        on_message_frame(stream, frame);
    if (frame->hd.type == NGHTTP2_HEADERS) {
        field_block_clear(&connection->block);
        connection->arriving_id = 0;
    } else if (frame->hd.type == NGHTTP2_SETTINGS || frame->hd.type == NGHTTP2_GOAWAY) {
        connection->has_settings = true;
        connection->side->on_change(connection);
    }
    return 0;
}

static int on_invalid_frame(nghttp2_session *nghttp2, const nghttp2_frame *frame, int error, void *context) {
    struct http2_connection *connection = context;
    struct http2_stream *stream = find_stream(connection, frame->hd.stream_id);
    if (stream)
        stream->fault = nghttp2_strerror(error);
    else
        connection->fault = nghttp2_strerror(error);
    return 0;
}

static int on_stream_closed(nghttp2_session *nghttp2, int32_t id, uint32_t code, void *context) {
    struct http2_connection *connection = context;
    struct http2_stream *stream = find_stream(connection, id);
    if (connection->arriving_id == id)
        connection->arriving_id = 0;
    if (!stream)
        return 0;
    if (!stream->received_all)
        connection->ids.highest_cut_short = LARGER(connection->ids.highest_cut_short, id);
    bool refused = code == NGHTTP2_REFUSED_STREAM && !stream->received_any;
    lose_stream(stream, &(struct failure){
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
    static const uint8_t settings[FRAME_HEADER_SIZE] = {[3] = NGHTTP2_SETTINGS};
    static const uint8_t goaway[FRAME_HEADER_SIZE] = {[2] = 8, [3] = NGHTTP2_GOAWAY};
    const uint32_t payload[] = {htonl((uint32_t)connection->ids.highest_opened), htonl(code)};
    struct buffer *queue = sock_queue(connection->sock);
    if (!connection->has_flushed && connection->side->faces_client) /* A server's first frame must be this. */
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
    ssize_t result = nghttp2_session_mem_recv(connection->nghttp2, (const uint8_t *)input.data, input.length);
    bool is_flood = result == NGHTTP2_ERR_FLOODED || result == NGHTTP2_ERR_TOO_MANY_CONTINUATIONS;
    if (result < 0)
        refuse_peer(connection, is_flood ? NGHTTP2_ENHANCE_YOUR_CALM : NGHTTP2_PROTOCOL_ERROR,
                    nghttp2_strerror((int)result));
    else if (connection->has_bad_id)
        refuse_peer(connection, NGHTTP2_PROTOCOL_ERROR, "a new stream's id is not above the earlier ones");
    else if (nghttp2_session_get_outbound_queue_size(connection->nghttp2) > QUEUED_FRAMES_MAX)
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
    nghttp2_session_callbacks_set_send_data_callback(callbacks, write_data);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_frame_not_send_callback(callbacks, on_frame_dropped);

    nghttp2_option_new(&options);
    nghttp2_option_set_no_auto_window_update(memory_check(options), 1);
    nghttp2_option_set_no_closed_streams(options, 1);
    /* Naming these keeps the program from running with a library that lacks them. */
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
        .stream_ops = {side->send_head, send_data, send_end, pause_stream, quiet_ms, sock_of, close_stream},
        .sock = sock,
        .flush.run = flush,
        .upload_grace.on_expiry = stop_unwanted_uploads,
    };
    list_init(&connection->streams);
    (side->faces_client ? nghttp2_session_server_new3 : nghttp2_session_client_new3)(
        &connection->nghttp2, callbacks, connection, options, &http2_allocator);

    const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, STREAM_WINDOW},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, HEAD_MAX_BYTES},
        side->faces_client
            ? (nghttp2_settings_entry){NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, HTTP2_STREAMS_MAX}
            : (nghttp2_settings_entry){NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
    };
    nghttp2_submit_settings(memory_check(connection->nghttp2), NGHTTP2_FLAG_NONE, settings,
                            COUNT_OF(settings));
    nghttp2_session_set_local_window_size(connection->nghttp2, NGHTTP2_FLAG_NONE, 0, CONNECTION_WINDOW);
    http2_flush_soon(connection);
}

void http2_say_goodbye(struct http2_connection *connection) {
    nghttp2_session_terminate_session(connection->nghttp2, NGHTTP2_NO_ERROR);
    http2_flush_soon(connection);
}

void http2_connection_free(struct http2_connection *connection) {
    task_cancel(&connection->flush);
    deadline_cancel(&connection->upload_grace);
    nghttp2_session_del(connection->nghttp2);
    field_block_clear(&connection->block);
}
