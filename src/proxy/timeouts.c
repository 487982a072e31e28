/* An exchange has one deadline, for whichever side it is waiting on. */
#include "proxy/exchange.h"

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
void exchange_note_progress(struct exchange *exchange) {
    if (exchange->phase == PHASE_CONNECTING)
        deadline_cancel(&exchange->deadline);
    else
        deadline_set(&exchange->deadline, patience_ms(exchange));
}

void exchange_on_deadline(struct deadline *deadline) {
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
        exchange_on_client_failure(
            exchange, &(struct failure){.cause = CAUSE_TIMEOUT, .detail = "the tunnel timeout passed"});
    else if (is_clients_fault)
        exchange_on_client_failure(
            exchange, &(struct failure){CAUSE_TIMEOUT, "the client_idle timeout passed", .status = 408});
    else
        exchange_on_backend_failure(
            exchange, &(struct failure){.cause = CAUSE_TIMEOUT, .detail = "the response timeout passed"});
}
