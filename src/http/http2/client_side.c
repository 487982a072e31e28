/* HTTP/2 toward a client. The client's `state` is a struct http2_client. */
#include "base/log.h"
#include "base/memory.h"
#include "http/client.h"
#include "http/http2/connection.h"

struct http2_client {
    struct http2_connection connection;
    struct client *client;
    struct deadline head_deadline; /* Runs while a request's head is partly here. */
    struct deadline last_call;     /* Runs between the two GOAWAYs of a drain. */
};

static void send_head(struct stream *base, const struct head *head) {
    struct http2_stream *stream = (struct http2_stream *)base;
    nghttp2_session *session = stream->connection->session;
    struct field_list list;
    field_list_for_response(&list, head);
    if (head_is_interim(head)) {
        nghttp2_submit_headers(session, NGHTTP2_FLAG_NONE, stream->id, NULL, list.items, list.count, NULL);
    } else {
        nghttp2_data_provider body;
        bool has_body = head->body != BODY_NONE && !stream->asked_head;
        nghttp2_submit_response(session, stream->id, list.items, list.count,
                                http2_stream_start_body(stream, has_body, head->ends_later, &body));
    }
    field_list_free(&list);
    http2_flush_soon(stream->connection);
}

static void on_head(struct http2_stream *stream, bool ended) {
    struct client *client = ((struct http2_client *)stream->connection)->client;
    struct failure failure = {0};
    const struct head *head = field_block_read_request(stream->connection->block, ended, &failure);
    stream->asked_head = slice_equals(head->method, SLICE("HEAD"));

    http2_stream_lend(stream);
    client->service->on_stream(client->service, &stream->stream, client);
    if (failure.detail)
        http2_stream_fail(stream, failure);
    else
        stream->stream.events->on_head(stream->stream.owner, head);
}

static void on_change(struct http2_connection *connection) {
    struct client *client = ((struct http2_client *)connection)->client;
    if (!connection->owned_count)
        deadline_set(&client->deadline, client->service->client_idle_ms);
}

static void free_state(struct client *client) {
    struct http2_client *self = client->state;
    deadline_cancel(&self->head_deadline);
    deadline_cancel(&self->last_call);
    http2_connection_free(&self->connection);
    free(self);
    client->state = NULL;
}

static void on_finished(struct http2_connection *connection, const struct failure *failure) {
    struct client *client = ((struct http2_client *)connection)->client;
    if (failure->cause != CAUSE_CLOSED || connection->fault)
        log_warning("client: closed an HTTP/2 connection: %s", failure->detail);
    http2_fail_streams(connection, failure);
    free_state(client);
    client_dismiss(client, true);
}

static size_t on_read(void *owner, struct slice input) {
    struct client *client = owner;
    struct http2_client *self = client->state;
    int32_t was_arriving = self->connection.arriving_id;
    http2_receive(&self->connection, input);
    if (!client->state) /* The connection finished. */
        return input.length;
    if (!self->connection.arriving_id)
        deadline_cancel(&self->head_deadline);
    else if (self->connection.arriving_id != was_arriving)
        deadline_set(&self->head_deadline, client->service->request_head_ms);
    return input.length;
}

static void on_end(void *owner, int error) {
    struct client *client = owner;
    if (error)
        client_lose(client, error);
    else
        http2_finish(client->state, CAUSE_CLOSED, "the connection was closed");
}

static void on_sent(void *owner) {
    struct client *client = owner;
    if (sock_send_error(client->sock))
        client_lose(client, sock_send_error(client->sock));
    else
        http2_flush_soon(client->state);
}

static void on_closed(void *owner) {
    free_state(owner);
    client_free(owner);
}

/* Streams that their owners have closed may still have a response to deliver. */
static void on_deadline(struct client *client) {
    struct http2_connection *connection = client->state;
    uint64_t quiet_ms = clock_now_ms() - connection->sent_at_ms, idle_ms = client->service->client_idle_ms;
    if (connection->owned_count || client_is_still_reading(client))
        return;
    if (connection->stream_count && quiet_ms < idle_ms)
        deadline_set(&client->deadline, idle_ms - quiet_ms);
    else if (sock_unsent(client->sock))
        client_drop(client, "the client does not read");
    else
        http2_say_goodbye(connection);
}

static void on_head_too_slow(struct deadline *deadline) {
    struct http2_client *self = CONTAINER_OF(deadline, struct http2_client, head_deadline);
    log_warning("client: closed an HTTP/2 connection: a head did not come within the request_head timeout");
    client_drop(self->client, "a head on the same connection came too slowly");
}

/* The first GOAWAY only warns. This second one names the last stream, after requests that were already on
 * their way have had time to arrive. */
static void on_last_call(struct deadline *deadline) {
    struct http2_connection *connection = &CONTAINER_OF(deadline, struct http2_client, last_call)->connection;
    nghttp2_submit_goaway(connection->session, NGHTTP2_FLAG_NONE,
                          nghttp2_session_get_last_proc_stream_id(connection->session), NGHTTP2_NO_ERROR,
                          NULL, 0);
    http2_flush_soon(connection);
}

static void drain(struct client *client) {
    struct http2_client *self = client->state;
    nghttp2_submit_shutdown_notice(self->connection.session);
    http2_flush_soon(&self->connection);
    deadline_set(&self->last_call, DRAIN_IDLE_MS);
}

static void fail(struct client *client, const struct failure *failure) {
    http2_fail_streams(client->state, failure);
}

void http2_serve(struct client *client) {
    static const struct client_protocol protocol = {
        .events = {.on_read = on_read, .on_end = on_end, .on_sent = on_sent, .on_closed = on_closed},
        .on_deadline = on_deadline,
        .drain = drain,
        .fail = fail,
    };
    static const struct http2_side side = {on_head, on_change, on_finished, send_head, .faces_client = true};

    struct http2_client *self = client->state = memory_new(1, sizeof *self);
    self->client = client;
    self->head_deadline.on_expiry = on_head_too_slow;
    self->last_call.on_expiry = on_last_call;
    http2_connection_open(&self->connection, &side, client->sock);
    client_switch(client, &protocol);
    if (client->draining)
        drain(client);
}
