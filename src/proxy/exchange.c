/* One request and its response, in any version of HTTP on either side.
 *
 *   head -> route -> [COLLECTING a JSON body] -> key -> pick -> CONNECTING -> RELAYING -> [TUNNEL] -> finish
 *                                                        ^__________|____________|  retry
 *
 * A function here that may finish the exchange is always the last thing that its caller does. */
#include "proxy/exchange.h"

#include "backend/dial.h"
#include "base/log.h"
#include "base/random.h"
#include "http/reply.h"
#include "pool/pick.h"
#include "proxy/forwarding.h"

enum {
    REPLAY_BODY_MAX = 64 * KIB,
    REFUSED_REDIALS_MAX = 3,
    INTERIM_HEADS_MAX = 100
};

enum phase {
    PHASE_ARRIVING,
    PHASE_COLLECTING,
    PHASE_PICKING,
    PHASE_CONNECTING,
    PHASE_RELAYING,
    PHASE_TUNNEL
};

/* One direction of the exchange. */
struct flow {
    uint64_t bytes;
    bool ended;
    bool blocked; /* Its source is paused until its sink drains. */
};

struct exchange {
    struct proxy *proxy;
    struct routing_lease *lease;
    enum phase phase;
    struct stream *client, *backend;
    struct flow up, down;
    struct deadline deadline;

    struct head *request, *trailers;
    struct buffer body; /* All that has come, while `replayable`. */
    bool replayable, expects_continue, answered_expect;
    struct origin origin;
    struct key key;
    char new_request_id[REQUEST_ID_LENGTH];
    bool has_new_request_id;

    const struct pool_config *config;
    struct pool *pool;
    struct endpoint *endpoint; /* Of the last pick. */
    bool counted;              /* As in flight to it. */
    bool spilled, last_resort;
    struct dial dial;
    struct buffer tried; /* Backend ids. */
    unsigned retries, redials, interim_heads;

    unsigned status; /* Of the final response, once its head is sent. */
    const char *failure;
    uint64_t started_us, responded_us;
};

static struct backend_counters *backend_counters(const struct exchange *exchange) {
    return &exchange->endpoint->backend->counters[thread_index];
}

/* ---- Finishing ---- */

static void uncount(struct exchange *exchange) {
    if (exchange->counted)
        pick_release(exchange->pool, exchange->endpoint->backend);
    exchange->counted = false;
}

static void hang_up(struct exchange *exchange) {
    dial_cancel(&exchange->dial);
    if (exchange->backend)
        stream_close(exchange->backend);
    exchange->backend = NULL;
}

static void count_tunnel(struct exchange *exchange, int change) {
    counter_add(&pool_slot(exchange->pool)->tunnels, change);
    counter_add(&backend_counters(exchange)->tunnels, change);
}

static struct slice new_request_id(const struct exchange *exchange) {
    return (struct slice){exchange->new_request_id, exchange->has_new_request_id ? REQUEST_ID_LENGTH : 0};
}

static void log_access(const struct exchange *exchange) {
    const struct head *request = exchange->request ? exchange->request : &(struct head){0};
    const struct field *id =
        exchange->has_new_request_id ? NULL : fields_find(request->fields, FIELD_REQUEST_ID);
    access_log_add(&exchange->proxy->access_log,
                   &(struct access_entry){
                       .client = &exchange->origin.client,
                       .method = request->method,
                       .host = request->host,
                       .path = exchange->request ? head_path(request) : SLICE_EMPTY,
                       .request_id = id ? id->value : new_request_id(exchange),
                       .status = exchange->status,
                       .request_bytes = exchange->up.bytes,
                       .response_bytes = exchange->down.bytes,
                       .duration_us = clock_now_us() - exchange->started_us,
                       .first_byte_us = exchange->responded_us - exchange->started_us,
                       .has_first_byte = exchange->responded_us,
                       .pool = exchange->config ? exchange->config->name : NULL,
                       .backend = exchange->endpoint ? exchange->endpoint->backend->name : NULL,
                       .spilled = exchange->spilled,
                       .retries = exchange->retries,
                       .failure = exchange->failure,
                   });
}

static void finish(struct exchange *exchange) {
    hang_up(exchange);
    uncount(exchange);
    stream_close(exchange->client);
    deadline_cancel(&exchange->deadline);

    if (exchange->phase == PHASE_TUNNEL)
        count_tunnel(exchange, -1);
    else if (exchange->pool)
        histogram_add(&pool_slot(exchange->pool)->duration, clock_now_us() - exchange->started_us);
    if (exchange->proxy->access_log.writer)
        log_access(exchange);

    if (exchange->endpoint)
        endpoint_leave(exchange->endpoint);
    head_free(exchange->request);
    head_free(exchange->trailers);
    buffer_clear(&exchange->body);
    buffer_clear(&exchange->key.bytes);
    buffer_clear(&exchange->tried);
    routing_lease_release(exchange->lease);
    block_give(exchange, sizeof *exchange);
}

static void count_own_response(struct exchange *exchange, unsigned status) {
    counter *classes = exchange->pool ? pool_slot(exchange->pool)->own_responses : exchange->proxy->unrouted;
    counter_add(&classes[status_class(status)], 1);
    exchange->status = status;
}

static const char *phase_name(const struct exchange *exchange) {
    switch (exchange->phase) {
    case PHASE_PICKING:
        return "picking a backend";
    case PHASE_CONNECTING:
        return "connecting";
    case PHASE_RELAYING:
        return exchange->status     ? "relaying the response"
               : exchange->up.ended ? "awaiting the response"
                                    : "relaying the request";
    case PHASE_TUNNEL:
        return "tunnelling";
    default:
        return "reading the request";
    }
}

static void log_failure(const struct exchange *exchange, const char *side, const char *detail) {
    if (exchange->endpoint)
        log_warning("pool %s, backend %s, while %s: %s%s", exchange->config->name,
                    exchange->endpoint->backend->name, phase_name(exchange), side, detail);
    else if (exchange->pool)
        log_warning("pool %s, while %s: %s%s", exchange->config->name, phase_name(exchange), side, detail);
    else
        log_warning("while %s: %s%s", phase_name(exchange), side, detail);
}

/* Answers with `status` and `text` if that is still possible, and otherwise cuts the response off. */
static void give_up(struct exchange *exchange, unsigned status, const char *text) {
    if (status && !exchange->status) {
        count_own_response(exchange, status);
        reply_error(exchange->client, status, text);
    }
    exchange->failure = exchange->failure ? exchange->failure : text;
    finish(exchange);
}

/* ---- Timeouts ---- */

static bool waits_for_upload(const struct exchange *exchange) {
    bool has_upload = !exchange->up.ended && exchange->request->body != BODY_NONE;
    bool is_clients_turn = exchange->down.ended || (!exchange->status && !exchange->expects_continue);
    return has_upload && !exchange->up.blocked && is_clients_turn;
}

static uint64_t patience_ms(const struct exchange *exchange) {
    const struct timeouts_config *timeouts = &exchange->config->timeouts;
    if (exchange->phase == PHASE_TUNNEL)
        return timeouts->tunnel_ms;
    return exchange->down.blocked || waits_for_upload(exchange) ? timeouts->client_idle_ms
                                                                : timeouts->response_ms;
}

/* While connecting, the deadline is the connection's. */
static void note_progress(struct exchange *exchange) {
    if (exchange->phase == PHASE_CONNECTING)
        deadline_cancel(&exchange->deadline);
    else
        deadline_set(&exchange->deadline, patience_ms(exchange));
}

static void on_client_failure(void *owner, const struct failure *failure);
static void on_backend_failure(void *owner, const struct failure *failure);

static void on_deadline(struct deadline *deadline) {
    struct exchange *exchange = CONTAINER_OF(deadline, struct exchange, deadline);
    bool is_tunnel = exchange->phase == PHASE_TUNNEL;
    bool is_clients_fault = exchange->down.blocked || waits_for_upload(exchange);

    /* A peer that reads slowly from the kernel's buffers is making progress that no event has shown. */
    uint64_t quiet_ms = exchange->down.blocked || is_tunnel ? stream_quiet_ms(exchange->client) : UINT64_MAX;
    if (is_tunnel || !is_clients_fault) {
        uint32_t backend_quiet_ms = stream_quiet_ms(exchange->backend);
        quiet_ms = SMALLER(quiet_ms, backend_quiet_ms);
    }
    if (quiet_ms < patience_ms(exchange))
        deadline_set(deadline, patience_ms(exchange) - quiet_ms);
    else if (is_tunnel)
        on_client_failure(exchange,
                          &(struct failure){.cause = CAUSE_TIMEOUT, .detail = "the tunnel timeout passed"});
    else if (is_clients_fault)
        on_client_failure(exchange,
                          &(struct failure){CAUSE_TIMEOUT, "the client_idle timeout passed", .status = 408});
    else
        on_backend_failure(
            exchange, &(struct failure){.cause = CAUSE_TIMEOUT, .detail = "the response timeout passed"});
}

/* ---- Relaying, the same both ways ---- */

static void relay(struct exchange *exchange, struct flow *flow, struct stream *source, struct stream *sink,
                  struct slice data) {
    if (!stream_send_data(sink, data) && !flow->blocked) {
        flow->blocked = true;
        stream_pause(source, true);
    }
    if (!exchange->replayable)
        stream_allow_splice(source, sink);
    note_progress(exchange);
}

static void unblock(struct exchange *exchange, struct flow *flow, struct stream *source) {
    if (flow->blocked)
        stream_pause(source, false);
    flow->blocked = false;
    note_progress(exchange);
}

/* An upload outlives a response only if that was a success. */
static void finish_if_done(struct exchange *exchange) {
    if (exchange->down.ended && (exchange->up.ended || exchange->status >= 300))
        finish(exchange);
    else
        note_progress(exchange);
}

static struct forwarding forwarding_of(const struct exchange *exchange) {
    return (struct forwarding){
        .pool = exchange->config,
        .origin = &exchange->origin,
        .backend_name = exchange->endpoint->backend->name,
        .backend_authority = exchange->endpoint->authority,
        .key = &exchange->key,
        .new_request_id = new_request_id(exchange),
        .answered_expect = exchange->answered_expect,
    };
}

static void forget_body(struct exchange *exchange) {
    exchange->replayable = false;
    buffer_clear(&exchange->body);
}

/* ---- The backend's side ---- */

static void become_tunnel(struct exchange *exchange) {
    exchange->phase = PHASE_TUNNEL;
    exchange->up.ended = exchange->up.blocked = false;
    count_tunnel(exchange, 1);
    uncount(exchange);
}

static void on_response_head(void *owner, const struct head *response) {
    struct exchange *exchange = owner;
    struct forwarding how = forwarding_of(exchange);
    forget_body(exchange);
    forward_response(exchange->client, response, &how);
    if (head_is_interim(response)) {
        exchange->expects_continue &= response->status != 100;
        if (++exchange->interim_heads > INTERIM_HEADS_MAX)
            on_backend_failure(
                exchange,
                &(struct failure){CAUSE_MALFORMED, "it sent too many interim responses", .responded = true});
        else
            note_progress(exchange);
        return;
    }
    exchange->status = response->status;
    exchange->responded_us = clock_now_us();
    counter_add(&backend_counters(exchange)->responses[status_class(response->status)], 1);
    histogram_add(&pool_slot(exchange->pool)->first_byte, exchange->responded_us - exchange->started_us);
    if (response->status == 101)
        become_tunnel(exchange);
    note_progress(exchange);
}

static void on_response_data(void *owner, struct slice data) {
    struct exchange *exchange = owner;
    exchange->down.bytes += data.length;
    relay(exchange, &exchange->down, exchange->backend, exchange->client, data);
}

static void on_response_spliced(void *owner, size_t length) {
    ((struct exchange *)owner)->down.bytes += length;
    on_response_data(owner, SLICE_EMPTY);
}

static void on_response_end(void *owner, struct fields trailers) {
    struct exchange *exchange = owner;
    exchange->down.ended = true;
    stream_send_end(exchange->client, trailers);
    finish_if_done(exchange);
}

static void on_backend_drained(void *owner) {
    struct exchange *exchange = owner;
    unblock(exchange, &exchange->up, exchange->client);
}

/* Sends all of the request that has come so far. */
static void send_request(struct exchange *exchange, struct stream *backend) {
    static const struct stream_events events = {on_response_head, on_response_data,   on_response_spliced,
                                                on_response_end,  on_backend_drained, on_backend_failure};
    struct forwarding how = forwarding_of(exchange);
    exchange->phase = PHASE_RELAYING;
    exchange->backend = backend;
    stream_own(backend, &events, exchange);

    forward_request(backend, exchange->request, &how);
    unblock(exchange, &exchange->up, exchange->client);
    if (buffer_length(&exchange->body))
        relay(exchange, &exchange->up, exchange->client, backend, buffer_bytes(&exchange->body));
    if (exchange->up.ended)
        stream_send_end(backend, exchange->trailers ? exchange->trailers->fields : NO_FIELDS);
}

static void on_dialled(struct dial *dial, struct stream *backend) {
    send_request(CONTAINER_OF(dial, struct exchange, dial), backend);
}

static void on_dial_failure(struct dial *dial, const struct failure *failure) {
    on_backend_failure(CONTAINER_OF(dial, struct exchange, dial), failure);
}

static void connect_to_backend(struct exchange *exchange, enum dial_mode mode) {
    if (exchange->request->upgrade.length && exchange->endpoint->protocol != PROTOCOL_HTTP1)
        mode = DIAL_UPGRADE;
    struct stream *backend =
        dial_start(&exchange->dial, exchange->endpoint, mode, &exchange->config->timeouts);
    if (backend) {
        send_request(exchange, backend);
    } else {
        exchange->phase = PHASE_CONNECTING;
        note_progress(exchange);
    }
}

/* Returns NULL, or why no backend can take the request. */
static const char *pick_next(struct exchange *exchange) {
    struct pool_slot *slot = pool_slot(exchange->pool);
    struct pick pick = pick_backend(&(struct pick_request){
        .pool = exchange->pool,
        .config = exchange->config,
        .roster = slot->roster,
        .key = buffer_bytes(&exchange->key.bytes),
        .tried = (const void *)exchange->tried.block,
        .tried_count = buffer_length(&exchange->tried) / sizeof(uint64_t),
    });
    if (!pick.entry)
        return pick.refusal;
    struct endpoint *earlier = exchange->endpoint;
    exchange->endpoint = endpoint_enter(pick.entry->endpoint);
    if (earlier)
        endpoint_leave(earlier);
    counter_add(&slot->spilled, pick.spilled && !exchange->spilled);
    exchange->spilled |= pick.spilled;
    exchange->last_resort = pick.last_resort;
    exchange->counted = true;
    exchange->redials = 0;
    return NULL;
}

static void retry(struct exchange *exchange, enum dial_mode mode) {
    counter_add(&pool_slot(exchange->pool)->retried, 1);
    exchange->retries++;
    connect_to_backend(exchange, mode);
}

static bool pick_for_retry(struct exchange *exchange) {
    uint64_t id = exchange->endpoint->backend->id;
    if (buffer_length(&exchange->tried) / sizeof id == exchange->config->retries)
        return false;
    buffer_append(&exchange->tried, (struct slice){(const char *)&id, sizeof id});
    uncount(exchange);
    return pick_next(exchange) == NULL;
}

/* The client is not told the detail, which may say more of the inside than it should know. */
static void report_backend_failure(struct exchange *exchange, const struct failure *failure) {
    exchange->failure = failure->detail;
    if (failure->cause == CAUSE_LOCAL)
        give_up(exchange, 503, "the proxy is out of connections");
    else if (exchange->last_resort && exchange->phase == PHASE_CONNECTING)
        give_up(exchange, 503, "no backend is in service");
    else if (failure->cause == CAUSE_TIMEOUT)
        give_up(exchange, 504, "the backend did not answer in time");
    else
        give_up(exchange, 502,
                exchange->phase == PHASE_CONNECTING ? "the backend cannot be reached"
                                                    : "the backend gave no valid response");
}

static void on_backend_failure(void *owner, const struct failure *failure) {
    struct exchange *exchange = owner;
    if (exchange->down.ended || (exchange->phase == PHASE_TUNNEL && failure->cause == CAUSE_CLOSED)) {
        finish(exchange); /* The backend did not want the rest of the upload, or the tunnel. */
        return;
    }
    bool may_run_twice = method_is_idempotent(exchange->request->method) &&
                         exchange->up.bytes <= REPLAY_BODY_MAX && failure->cause != CAUSE_TIMEOUT;
    bool repeatable = exchange->replayable && !failure->responded && (failure->unprocessed || may_run_twice);
    hang_up(exchange);
    if (repeatable && failure->stale &&
        exchange->redials++ < (failure->unprocessed ? REFUSED_REDIALS_MAX : 1)) {
        retry(exchange, DIAL_FRESH);
        return;
    }

    log_failure(exchange, "", failure->detail);
    counter_add(&backend_counters(exchange)->failures, failure->cause != CAUSE_LOCAL);
    if (repeatable && pick_for_retry(exchange))
        retry(exchange, DIAL_POOLED);
    else
        report_backend_failure(exchange, failure);
}

/* ---- The client's side ---- */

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
    note_progress(exchange);
}

/* `body` is as key_extract() takes it. */
static void place(struct exchange *exchange, const struct slice *body) {
    struct pool_slot *slot = pool_slot(exchange->pool);
    if (!key_extract(&exchange->key, exchange->config,
                     &(struct key_input){exchange->request, &exchange->origin.client, body})) {
        await_body(exchange);
        return;
    }
    struct slice key = buffer_bytes(&exchange->key.bytes);
    exchange->phase = PHASE_PICKING;
    counter_add(&slot->keyless, !key.length);
    if (key.length && hot_keys_want(&slot->sampler))
        sample_key(exchange, key);

    bool needs_key = !key.length && !exchange->config->failover;
    const char *refusal = needs_key ? "the request has no key, and this pool needs one" : pick_next(exchange);
    if (refusal) {
        log_failure(exchange, "", refusal);
        give_up(exchange, needs_key ? 400 : 503, refusal);
    } else {
        connect_to_backend(exchange, DIAL_POOLED);
    }
}

static void read_request_fields(struct exchange *exchange, const struct config *config) {
    const struct head *request = exchange->request;
    const struct field *expect =
        request->body == BODY_NONE ? NULL : fields_find(request->fields, FIELD_EXPECT);
    const struct field *id = fields_find(request->fields, FIELD_REQUEST_ID);
    exchange->origin = origin_of(request, &exchange->origin.peer, exchange->origin.secure, config);
    exchange->expects_continue =
        expect && request->version != HTTP_1_0 && list_has_item(expect->value, SLICE("100-continue"));
    exchange->has_new_request_id = config->request_id && (!id || !id->value.length);
    if (exchange->has_new_request_id)
        put_hex(put_hex(exchange->new_request_id, random_number(), 16), random_number(), 16);
}

static void answer_as_last_hop(struct exchange *exchange) {
    if (slice_equals(exchange->request->method, SLICE("TRACE"))) {
        give_up(exchange, 405, "TRACE is only forwarded");
        return;
    }
    count_own_response(exchange, 200);
    reply_send(exchange->client, 200, NO_FIELDS, SLICE_EMPTY);
    finish(exchange);
}

static void on_request_head(void *owner, const struct head *request) {
    struct exchange *exchange = owner;
    const struct routing *routing = exchange->lease->routing;
    exchange->request = head_clone(request);
    read_request_fields(exchange, routing->config);

    const struct route_config *route = router_match(routing->router, request->host, head_path(request));
    if (!route) {
        give_up(exchange, 404, "no route matches the request");
        return;
    }
    exchange->config = &routing->config->pools.items[route->pool];
    exchange->pool = routing->pools[route->pool];
    counter_add(&pool_slot(exchange->pool)->requests, 1);
    if (request_ends_here(request))
        answer_as_last_hop(exchange);
    else
        place(exchange,
              request->body == BODY_NONE || request->body_length > JSON_BODY_MAX ? &SLICE_EMPTY : NULL);
}

static void on_request_data(void *owner, struct slice data) {
    struct exchange *exchange = owner;
    exchange->up.bytes += data.length;
    exchange->expects_continue = false;
    if (exchange->backend && exchange->up.bytes > REPLAY_BODY_MAX)
        forget_body(exchange);
    if (exchange->replayable)
        buffer_append(&exchange->body, data);

    if (exchange->backend) {
        relay(exchange, &exchange->up, exchange->client, exchange->backend, data);
    } else if (exchange->phase == PHASE_CONNECTING) {
        exchange->up.blocked = true;
        stream_pause(exchange->client, true);
    } else if (exchange->up.bytes > JSON_BODY_MAX) {
        place(exchange, &SLICE_EMPTY);
    } else {
        note_progress(exchange);
    }
}

static void on_request_spliced(void *owner, size_t length) {
    ((struct exchange *)owner)->up.bytes += length;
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
        place(exchange, &body);
    else
        finish_if_done(exchange);
}

/* It may be an earlier response on the same connection that has drained. */
static void on_client_drained(void *owner) {
    struct exchange *exchange = owner;
    if (exchange->down.blocked)
        unblock(exchange, &exchange->down, exchange->backend);
}

/* A client that merely leaves is not worth a warning. */
static void on_client_failure(void *owner, const struct failure *failure) {
    if (failure->cause != CAUSE_CLOSED)
        log_failure(owner, "client: ", failure->detail);
    give_up(owner, failure->status, failure->detail);
}

void exchange_start(struct proxy *proxy, struct stream *stream, const struct client *client) {
    static const struct stream_events events = {on_request_head, on_request_data,   on_request_spliced,
                                                on_request_end,  on_client_drained, on_client_failure};
    struct exchange *exchange = block_take(sizeof *exchange);
    *exchange = (struct exchange){
        .proxy = proxy,
        .lease = proxy->lease,
        .client = stream,
        .deadline.on_expiry = on_deadline,
        .replayable = true,
        .origin = {.peer = client->ip, .client = client->ip, .secure = client->sock->tls},
        .dial = {.on_stream = on_dialled, .on_failure = on_dial_failure},
        .started_us = clock_now_us(),
    };
    proxy->lease->users++;
    stream_own(stream, &events, exchange);
}
