#include "proxy/exchange.h"

#include "base/log.h"
#include "base/random.h"
#include "http/reply.h"

/* While no attempt can send it, this much of a body is read, so that a small request's end is seen. */
enum { READ_AHEAD = 16 * KIB };

static const char *const CLIENT_LEFT = "the client left";

/* ---- The head ---- */

static void sample_key(struct exchange *exchange, struct slice key) {
    struct pool_slot *slot = pool_slot(exchange->pool);
    size_t owner = ringway_owner(slot->roster->placement, key.data, key.length);
    hot_keys_add(&exchange->pool->hot_keys, &slot->sampler, key, config_shows_keys(exchange->config),
                 owner == RINGWAY_NONE ? 0 : slot->roster->entries[owner].backend->id);
}

void exchange_refuse_body(struct exchange *exchange) {
    counter_add(&exchange->proxy->bodies_refused, 1);
    log_warning("pool %s: refusing large bodies, since others hold all of body_memory",
                exchange->config->name);
    exchange_give_up(exchange, 503, "there is no memory to hold the request's body");
}

static void refuse_broadcast(struct exchange *exchange) {
    exchange_give_up(exchange, 413, "a request that goes to every backend may have a body of 64 KiB");
}

static void ask_for_body(struct exchange *exchange) {
    if (!exchange->expects_continue)
        return;
    stream_send_head(exchange->client, &(struct head){.status = 100});
    exchange->answered_expect = true;
    exchange->expects_continue = false;
}

static void await_body(struct exchange *exchange) {
    exchange->phase = PHASE_COLLECTING;
    if (!body_budget_admits(exchange->body.expected)) {
        exchange_refuse_body(exchange);
        return;
    }
    ask_for_body(exchange);
}

void exchange_place(struct exchange *exchange) {
    struct pool_slot *slot = pool_slot(exchange->pool);
    struct slice key = buffer_bytes(&exchange->key.bytes);
    counter_add(&slot->keyless, !key.length);
    if (key.length && !prompt_block_count(&exchange->key.prompt) && hot_keys_want(&slot->sampler))
        sample_key(exchange, key);
    exchange_attempt(exchange);
}

static void read_request_fields(struct exchange *exchange, const struct config *config) {
    const struct head *request = exchange->request;
    const struct field *id = NULL;
    for (const struct field *field = request->fields.items;
         field < request->fields.items + request->fields.count; field++) {
        if (field->kind == FIELD_REQUEST_ID && !id)
            id = field;
        else if (field->kind == FIELD_AUTHORIZATION)
            exchange->signs_in |= signs_in_connection(field->value);
        else if (field->kind == FIELD_EXPECT && request->body != BODY_NONE && request->version != HTTP_1_0)
            exchange->expects_continue |= list_has_item(field->value, SLICE("100-continue"));
    }
    exchange->body.expected = request->body == BODY_SIZED ? request->body_length : 0;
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
    bool has_key = find_pool(exchange, request) &&
                   key_extract(&exchange->key, exchange->config,
                               &(struct key_input){request, &exchange->origin.client,
                                                   may_await_body ? NULL : &SLICE_EMPTY});
    struct slice key = buffer_bytes(&exchange->key.bytes);
    if (key.length)
        ringway_prefetch(pool_slot(exchange->pool)->roster->placement, key.data, key.length);
    exchange->request = head_clone(request);
    read_request_fields(exchange, config);

    if (!exchange->pool) {
        exchange_give_up(exchange, 404, "no route matches the request");
        return;
    }
    if (exchange->signs_in && request->version == HTTP_2) {
        exchange->client->needs_http1 = true;
        exchange_give_up(exchange, 0, "signing in a connection needs HTTP/1.1");
        return;
    }
    if (exchange->signs_in) {
        sign_in_begin(exchange->connection);
        ask_for_body(exchange); /* A challenge in place of the 100 would leave the connection unusable. */
    }
    exchange_start_timing(exchange);
    exchange->is_broadcast = exchange_is_broadcast(exchange);
    if (request_ends_here(request))
        answer_as_last_hop(exchange);
    else if (exchange->is_broadcast && exchange->body.expected > REPLAY_BODY_MAX)
        refuse_broadcast(exchange);
    else if (has_key && !exchange->is_broadcast)
        exchange_place(exchange);
    else
        await_body(exchange);
}

/* ---- The body ---- */

void exchange_pace_upload(struct exchange *exchange) {
    const struct attempt *attempt = exchange->attempt;
    const struct request_body *body = &exchange->body;
    bool pauses = !body->ended && (attempt->stream ? attempt->congested : body->held >= READ_AHEAD);
    if (pauses != exchange->upload_paused)
        stream_pause(exchange->client, pauses);
    exchange->upload_paused = pauses;
    /* What is spliced is not kept, which matters only if it may be sent twice. */
    if (attempt->stream && !body->ended && body->length && attempt->cursor == body->length &&
        (body->forgotten || !method_is_idempotent(exchange->request->method)))
        stream_allow_splice(exchange->client, attempt->stream);
}

void exchange_forget_body(struct exchange *exchange) {
    exchange->body.forgotten = true;
    if (exchange->attempt->cursor == exchange->body.length)
        body_drop(&exchange->body);
}

static void collect(struct exchange *exchange, struct slice data) {
    if (!body_hold(&exchange->body, data))
        exchange_refuse_body(exchange);
    else if (exchange->is_broadcast && exchange->body.length > REPLAY_BODY_MAX)
        refuse_broadcast(exchange);
    else if (exchange->body.length > JSON_BODY_MAX)
        exchange_place_by_body(exchange);
}

/* With empty `data`, `length` bytes have been spliced to the backend. */
static void upload(struct exchange *exchange, struct slice data, size_t length) {
    struct attempt *attempt = exchange->attempt;
    struct request_body *body = &exchange->body;
    if (!attempt->stream || attempt->cursor < body->length) {
        body_hold_anyway(body, data);
    } else {
        bool is_worth_keeping =
            !body->forgotten && length == data.length && body->length + length <= REPLAY_BODY_MAX;
        if (!is_worth_keeping || !body_hold(body, data))
            body_pass(body, length);
        attempt_pass(attempt, data, length);
    }
    exchange_pace_upload(exchange);
}

static void on_request_data(void *owner, struct slice data) {
    struct exchange *exchange = owner;
    exchange->expects_continue = false;
    exchange_note_progress(exchange);
    if (exchange->phase == PHASE_COLLECTING)
        collect(exchange, data);
    else
        upload(exchange, data, data.length);
}

static void on_request_spliced(void *owner, size_t length) {
    exchange_note_progress(owner);
    upload(owner, SLICE_EMPTY, length);
}

static void on_request_end(void *owner, struct fields trailers) {
    struct exchange *exchange = owner;
    body_end(&exchange->body, trailers);
    if (exchange->phase == PHASE_COLLECTING) {
        exchange_note_progress(exchange);
        (buffer_length(&exchange->key.bytes) ? exchange_place : exchange_place_by_body)(exchange);
        return;
    }
    attempt_send_body(exchange->attempt);
    exchange_pace_upload(exchange);
    exchange_finish_if_done(exchange);
}

/* ---- The client ---- */

static void on_half_closed(void *owner) {
    struct exchange *exchange = owner;
    if (!exchange->half_closed)
        exchange_note_progress(exchange);
    exchange->half_closed = true;
}

/* A client that merely leaves is not worth a warning. */
void exchange_on_client_failure(void *owner, const struct failure *failure) {
    struct exchange *exchange = owner;
    if (failure->cause == CAUSE_CLOSED && exchange->is_broadcast && broadcast_outlive_client(exchange)) {
        exchange->failure = CLIENT_LEFT;
        return;
    }
    if (failure->cause != CAUSE_CLOSED && failure->cause != CAUSE_DROPPED)
        exchange_log_failure(exchange, exchange->attempt, "client: ", failure->detail);
    exchange_give_up(exchange, failure->status,
                     failure->cause == CAUSE_CLOSED ? CLIENT_LEFT : failure->detail);
}

void exchange_start(struct proxy *proxy, struct stream *stream, struct client *client) {
    static const struct stream_events events = {.on_head = on_request_head,
                                                .on_data = on_request_data,
                                                .on_spliced = on_request_spliced,
                                                .on_end = on_request_end,
                                                .on_drained = exchange_on_client_drained,
                                                .on_failure = exchange_on_client_failure,
                                                .on_half_closed = on_half_closed};
    struct exchange *exchange = block_take(sizeof *exchange);
    *exchange = (struct exchange){
        .proxy = proxy,
        .lease = proxy->lease,
        .client = stream,
        .connection = client,
        .origin = {.peer = client->ip, .client = client->ip, .secure = client->sock->tls},
        .started_us = clock_now_us(),
    };
    proxy->lease->users++;
    stream_own(stream, &events, exchange);
}
