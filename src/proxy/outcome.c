#include "base/log.h"
#include "http/reply.h"
#include "pool/pick.h"
#include "proxy/exchange.h"

void exchange_uncount(struct exchange *exchange) {
    if (exchange->counted)
        pick_release(exchange->pool, exchange->endpoint->backend);
    exchange->counted = false;
}

void exchange_hang_up(struct exchange *exchange) {
    dial_cancel(&exchange->dial);
    stream_forbid_splice(exchange->client);
    if (exchange->backend)
        stream_close(exchange->backend);
    exchange->backend = NULL;
}

void exchange_count_tunnel(struct exchange *exchange, int change) {
    counter_add(&pool_slot(exchange->pool)->tunnels, change);
    counter_add(&backend_counters(exchange)->tunnels, change);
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

void exchange_finish(struct exchange *exchange) {
    exchange_hang_up(exchange);
    exchange_uncount(exchange);
    stream_close(exchange->client);
    deadline_cancel(&exchange->deadline);

    if (exchange->phase == PHASE_TUNNEL)
        exchange_count_tunnel(exchange, -1);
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

/* An upload outlives a response only if that was a success. */
void exchange_finish_if_done(struct exchange *exchange) {
    if (exchange->down.ended && (exchange->up.ended || exchange->stops_upload))
        exchange_finish(exchange);
    else
        exchange_note_progress(exchange);
}

void exchange_count_own_response(struct exchange *exchange, unsigned status) {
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

void exchange_log_failure(const struct exchange *exchange, const char *side, const char *detail) {
    if (exchange->endpoint)
        log_warning("pool %s, backend %s, while %s: %s%s", exchange->config->name,
                    exchange->endpoint->backend->name, phase_name(exchange), side, detail);
    else if (exchange->pool)
        log_warning("pool %s, while %s: %s%s", exchange->config->name, phase_name(exchange), side, detail);
    else
        log_warning("while %s: %s%s", phase_name(exchange), side, detail);
}

void exchange_give_up(struct exchange *exchange, unsigned status, const char *text) {
    if (status && !exchange->status) {
        exchange_count_own_response(exchange, status);
        reply_error(exchange->client, status, text);
    }
    exchange->failure = exchange->failure ? exchange->failure : text;
    exchange_finish(exchange);
}
