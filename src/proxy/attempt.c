#include "pool/pick.h"
#include "proxy/exchange.h"

enum { REFUSED_REDIALS_MAX = 3, INTERIM_HEADS_MAX = 100 };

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

/* ---- The response ---- */

static void become_tunnel(struct exchange *exchange) {
    exchange->phase = PHASE_TUNNEL;
    exchange->up.ended = exchange->up.blocked = false;
    exchange_count_tunnel(exchange, 1);
    exchange_uncount(exchange);
}

static void on_response_head(void *owner, const struct head *response) {
    struct exchange *exchange = owner;
    struct forwarding how = forwarding_of(exchange);
    exchange_forget_body(exchange);
    struct head head = *response;
    head.wants_upload = exchange->signs_in && response->status == 401 && !exchange->expects_continue;
    exchange->stops_upload = head_stops_upload(&head);
    forward_response(exchange->client, &head, &how);
    if (head_is_interim(response)) {
        exchange->expects_continue &= response->status != 100;
        if (++exchange->interim_heads > INTERIM_HEADS_MAX)
            exchange_on_backend_failure(
                exchange,
                &(struct failure){CAUSE_MALFORMED, "it sent too many interim responses", .responded = true});
        else
            exchange_note_progress(exchange);
        return;
    }
    exchange->status = response->status;
    exchange->responded_us = clock_now_us();
    counter_add(&backend_counters(exchange)->responses[status_class(response->status)], 1);
    histogram_add(&pool_slot(exchange->pool)->first_byte, exchange->responded_us - exchange->started_us);
    if (response->status == 101)
        become_tunnel(exchange);
    exchange_note_progress(exchange);
}

static void on_response_data(void *owner, struct slice data) {
    struct exchange *exchange = owner;
    exchange->down.bytes += data.length;
    exchange_relay(exchange, &exchange->down, exchange->backend, exchange->client, data);
}

static void on_response_spliced(void *owner, size_t length) {
    ((struct exchange *)owner)->down.bytes += length;
    on_response_data(owner, SLICE_EMPTY);
}

static void on_response_end(void *owner, struct fields trailers) {
    struct exchange *exchange = owner;
    exchange->down.ended = true;
    stream_send_end(exchange->client, trailers);
    exchange_finish_if_done(exchange);
}

static void on_backend_drained(void *owner) {
    struct exchange *exchange = owner;
    exchange_unblock(exchange, &exchange->up, exchange->client);
}

/* ---- Attempts ---- */

/* Sends all of the request that has come so far. */
static void send_request(struct exchange *exchange, struct stream *backend) {
    static const struct stream_events events = {on_response_head,    on_response_data,
                                                on_response_spliced, on_response_end,
                                                on_backend_drained,  exchange_on_backend_failure};
    struct forwarding how = forwarding_of(exchange);
    exchange->phase = PHASE_RELAYING;
    exchange->backend = backend;
    stream_own(backend, &events, exchange);

    forward_request(backend, exchange->request, &how);
    exchange_unblock(exchange, &exchange->up, exchange->client);
    if (buffer_length(&exchange->body))
        exchange_relay(exchange, &exchange->up, exchange->client, backend, buffer_bytes(&exchange->body));
    if (exchange->up.ended)
        stream_send_end(backend, exchange->trailers ? exchange->trailers->fields : NO_FIELDS);
}

static void on_dialled(struct dial *dial, struct stream *backend) {
    send_request(CONTAINER_OF(dial, struct exchange, dial), backend);
}

static void on_dial_failure(struct dial *dial, const struct failure *failure) {
    exchange_on_backend_failure(CONTAINER_OF(dial, struct exchange, dial), failure);
}

static void connect_to_backend(struct exchange *exchange, enum dial_mode mode) {
    if (exchange->request->upgrade.length && exchange->endpoint->protocol != PROTOCOL_HTTP1)
        mode = DIAL_UPGRADE;
    if (exchange->signs_in)
        sign_in_begin(exchange->connection);
    struct private_connections *private = sign_in_connections(exchange->connection);
    bool is_private =
        exchange->signs_in || (private && private_connections_reach(private, exchange->endpoint->backend));
    exchange->dial.private = is_private ? private : NULL;
    exchange->dial.on_stream = on_dialled;
    exchange->dial.on_failure = on_dial_failure;
    struct stream *backend =
        dial_start(&exchange->dial, exchange->endpoint, mode, &exchange->config->timeouts);
    if (backend) {
        send_request(exchange, backend);
    } else {
        exchange->phase = PHASE_CONNECTING;
        exchange_note_progress(exchange);
    }
}

/* Returns NULL, or why no backend can take the request. */
static const char *pick_next(struct exchange *exchange) {
    struct pool_slot *slot = pool_slot(exchange->pool);
    struct private_connections *private = sign_in_connections(exchange->connection);
    struct pick pick = pick_backend(&(struct pick_request){
        .pool = exchange->pool,
        .config = exchange->config,
        .roster = slot->roster,
        .key = buffer_bytes(&exchange->key.bytes),
        .tried = (const void *)exchange->tried.block,
        .tried_count = buffer_length(&exchange->tried) / sizeof(uint64_t),
        .signed_in = private ? private_connections_last(private, slot->roster) : NULL,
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

void exchange_attempt(struct exchange *exchange) {
    bool needs_key = !buffer_length(&exchange->key.bytes) && !exchange->config->failover;
    const char *refusal = needs_key ? "the request has no key, and this pool needs one" : pick_next(exchange);
    if (refusal) {
        exchange_log_failure(exchange, "", refusal);
        exchange_give_up(exchange, needs_key ? 400 : 503, refusal);
    } else {
        connect_to_backend(exchange, DIAL_POOLED);
    }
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
    exchange_uncount(exchange);
    return pick_next(exchange) == NULL;
}

/* The client is not told the detail, which may say more of the inside than it should know. */
static void report_backend_failure(struct exchange *exchange, const struct failure *failure) {
    exchange->failure = failure->detail;
    if (failure->cause == CAUSE_LOCAL)
        exchange_give_up(exchange, 503, "the proxy is out of connections");
    else if (exchange->last_resort && exchange->phase == PHASE_CONNECTING)
        exchange_give_up(exchange, 503, "no backend is in service");
    else if (failure->cause == CAUSE_TIMEOUT)
        exchange_give_up(exchange, 504, "the backend did not answer in time");
    else
        exchange_give_up(exchange, 502,
                         exchange->phase == PHASE_CONNECTING ? "the backend cannot be reached"
                                                             : "the backend gave no valid response");
}

void exchange_on_backend_failure(void *owner, const struct failure *failure) {
    struct exchange *exchange = owner;
    if (exchange->down.ended || (exchange->phase == PHASE_TUNNEL && failure->cause == CAUSE_CLOSED)) {
        exchange_finish(exchange); /* The backend did not want the rest of the upload, or the tunnel. */
        return;
    }
    bool may_run_twice = method_is_idempotent(exchange->request->method) &&
                         exchange->up.bytes <= REPLAY_BODY_MAX && failure->cause != CAUSE_TIMEOUT;
    bool repeatable = exchange->replayable && !failure->responded && (failure->unprocessed || may_run_twice);
    exchange_hang_up(exchange);
    if (repeatable && failure->stale &&
        exchange->redials++ < (failure->unprocessed ? REFUSED_REDIALS_MAX : 1)) {
        retry(exchange, DIAL_FRESH);
        return;
    }

    exchange_log_failure(exchange, "", failure->detail);
    counter_add(&backend_counters(exchange)->failures, failure->cause != CAUSE_LOCAL);
    if (repeatable && pick_for_retry(exchange))
        retry(exchange, DIAL_POOLED);
    else
        report_backend_failure(exchange, failure);
}
