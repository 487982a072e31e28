#include "proxy/exchange.h"

#include "base/random.h"
#include "http/reply.h"

/* ---- Relaying, the same both ways ---- */

void exchange_relay(struct exchange *exchange, struct flow *flow, struct stream *source, struct stream *sink,
                    struct slice data) {
    if (!stream_send_data(sink, data) && !flow->blocked) {
        flow->blocked = true;
        stream_pause(source, true);
    }
    /* What is spliced is not kept, which matters only if it may be sent twice. */
    if (!exchange->replayable || !method_is_idempotent(exchange->request->method))
        stream_allow_splice(source, sink);
    exchange_note_progress(exchange);
}

void exchange_unblock(struct exchange *exchange, struct flow *flow, struct stream *source) {
    if (flow->blocked)
        stream_pause(source, false);
    flow->blocked = false;
    exchange_note_progress(exchange);
}

void exchange_forget_body(struct exchange *exchange) {
    exchange->replayable = false;
    buffer_clear(&exchange->body);
}

/* ---- The request ---- */

static void sample_key(struct exchange *exchange, struct slice key) {
    struct pool_slot *slot = pool_slot(exchange->pool);
    size_t owner = ringway_owner(slot->roster->placement, key.data, key.length);
    hot_keys_add(&exchange->pool->hot_keys, &slot->sampler, key, config_shows_keys(exchange->config),
                 owner == RINGWAY_NONE ? 0 : slot->roster->entries[owner].backend->id);
}

static void await_body(struct exchange *exchange) {
    exchange->phase = PHASE_COLLECTING;
    if (exchange->expects_continue)
        stream_send_head(exchange->client, &(struct head){.status = 100});
    exchange->answered_expect = exchange->expects_continue;
    exchange->expects_continue = false;
    exchange_note_progress(exchange);
}

/* `body` and the result are as for key_extract(). */
static bool find_key(struct exchange *exchange, const struct head *request, const struct slice *body) {
    return key_extract(&exchange->key, exchange->config,
                       &(struct key_input){request, &exchange->origin.client, body});
}

static void place(struct exchange *exchange) {
    struct pool_slot *slot = pool_slot(exchange->pool);
    struct slice key = buffer_bytes(&exchange->key.bytes);
    exchange->phase = PHASE_PICKING;
    counter_add(&slot->keyless, !key.length);
    if (key.length && hot_keys_want(&slot->sampler))
        sample_key(exchange, key);
    exchange_attempt(exchange);
}

static void place_by_body(struct exchange *exchange, struct slice body) {
    find_key(exchange, exchange->request, &body);
    place(exchange);
}

static void read_request_fields(struct exchange *exchange, const struct config *config) {
    const struct head *request = exchange->request;
    const struct field *expect =
        request->body == BODY_NONE ? NULL : fields_find(request->fields, FIELD_EXPECT);
    const struct field *id = fields_find(request->fields, FIELD_REQUEST_ID);
    exchange->expects_continue =
        expect && request->version != HTTP_1_0 && list_has_item(expect->value, SLICE("100-continue"));
    for (size_t i = 0; i < request->fields.count; i++)
        exchange->signs_in |= request->fields.items[i].kind == FIELD_AUTHORIZATION &&
                              signs_in_connection(request->fields.items[i].value);
    exchange->has_new_request_id = config->request_id && (!id || !id->value.length);
    if (exchange->has_new_request_id)
        put_hex(put_hex(exchange->new_request_id, random_number(), 16), random_number(), 16);
}

static void answer_as_last_hop(struct exchange *exchange) {
    if (slice_equals(exchange->request->method, SLICE("TRACE"))) {
        exchange_give_up(exchange, 405, "TRACE is only forwarded");
        return;
    }
    exchange_count_own_response(exchange, 200);
    reply_send(exchange->client, 200, NO_FIELDS, SLICE_EMPTY);
    exchange_finish(exchange);
}

static bool find_pool(struct exchange *exchange, const struct head *request) {
    const struct routing *routing = exchange->lease->routing;
    const struct route_config *route = router_match(routing->router, request->host, head_path(request));
    if (!route)
        return false;
    exchange->config = &routing->config->pools.items[route->pool];
    exchange->pool = routing->pools[route->pool];
    counter_add(&pool_slot(exchange->pool)->requests, 1);
    return true;
}

/* The key comes first, so that its part of the ring is fetched while the head is copied. */
static void on_request_head(void *owner, const struct head *request) {
    struct exchange *exchange = owner;
    const struct config *config = exchange->lease->routing->config;
    bool may_await_body = request->body != BODY_NONE && request->body_length <= JSON_BODY_MAX;
    exchange->origin = origin_of(request, &exchange->origin.peer, exchange->origin.secure, config);
    bool has_key =
        find_pool(exchange, request) && find_key(exchange, request, may_await_body ? NULL : &SLICE_EMPTY);
    struct slice key = buffer_bytes(&exchange->key.bytes);
    if (key.length)
        ringway_prefetch(pool_slot(exchange->pool)->roster->placement, key.data, key.length);
    exchange->request = head_clone(request);
    read_request_fields(exchange, config);

    exchange->client->needs_http1 = exchange->signs_in && request->version == HTTP_2;
    if (exchange->client->needs_http1)
        exchange_give_up(exchange, 0, "signing in a connection needs HTTP/1.1");
    else if (!exchange->pool)
        exchange_give_up(exchange, 404, "no route matches the request");
    else if (request_ends_here(request))
        answer_as_last_hop(exchange);
    else if (has_key)
        place(exchange);
    else
        await_body(exchange);
}

static void on_request_data(void *owner, struct slice data) {
    struct exchange *exchange = owner;
    exchange->up.bytes += data.length;
    exchange->expects_continue = false;
    if (exchange->backend && exchange->up.bytes > REPLAY_BODY_MAX)
        exchange_forget_body(exchange);
    if (exchange->replayable)
        buffer_append(&exchange->body, data);

    if (exchange->backend) {
        exchange_relay(exchange, &exchange->up, exchange->client, exchange->backend, data);
    } else if (exchange->phase == PHASE_CONNECTING) {
        exchange->up.blocked = true;
        stream_pause(exchange->client, true);
    } else if (exchange->up.bytes > JSON_BODY_MAX) {
        place_by_body(exchange, SLICE_EMPTY);
    } else {
        exchange_note_progress(exchange);
    }
}

static void on_request_spliced(void *owner, size_t length) {
    ((struct exchange *)owner)->up.bytes += length;
    exchange_forget_body(owner);
    on_request_data(owner, SLICE_EMPTY);
}

static void on_request_end(void *owner, struct fields trailers) {
    struct exchange *exchange = owner;
    struct slice body = buffer_bytes(&exchange->body);
    exchange->up.ended = true;
    if (trailers.count && exchange->replayable)
        exchange->trailers = head_clone(&(struct head){.fields = trailers});
    if (exchange->backend)
        stream_send_end(exchange->backend, trailers);

    if (exchange->phase == PHASE_COLLECTING)
        place_by_body(exchange, body);
    else
        exchange_finish_if_done(exchange);
}

/* It may be an earlier response on the same connection that has drained. */
static void on_client_drained(void *owner) {
    struct exchange *exchange = owner;
    if (exchange->down.blocked)
        exchange_unblock(exchange, &exchange->down, exchange->backend);
}

/* A client that merely leaves is not worth a warning. */
void exchange_on_client_failure(void *owner, const struct failure *failure) {
    if (failure->cause != CAUSE_CLOSED)
        exchange_log_failure(owner, "client: ", failure->detail);
    exchange_give_up(owner, failure->status, failure->detail);
}

void exchange_start(struct proxy *proxy, struct stream *stream, struct client *client) {
    static const struct stream_events events = {on_request_head,    on_request_data,
                                                on_request_spliced, on_request_end,
                                                on_client_drained,  exchange_on_client_failure};
    struct exchange *exchange = block_take(sizeof *exchange);
    *exchange = (struct exchange){
        .proxy = proxy,
        .lease = proxy->lease,
        .client = stream,
        .connection = client,
        .deadline.on_expiry = exchange_on_deadline,
        .replayable = true,
        .origin = {.peer = client->ip, .client = client->ip, .secure = client->sock->tls},
        .started_us = clock_now_us(),
    };
    proxy->lease->users++;
    stream_own(stream, &events, exchange);
}
