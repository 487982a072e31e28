/* One request and its response, in any version of HTTP on either side. Private to proxy/.
 *
 *   head -> route -> [COLLECTING a JSON body] -> PICKING -> CONNECTING -> RELAYING -> [TUNNEL] -> finish
 *                                                   ^___________|____________|  retry
 *
 * A function that may finish the exchange, which frees it, is always the last thing that its caller does. */
#pragma once

#include "backend/dial.h"
#include "proxy/forwarding.h"
#include "proxy/proxy.h"
#include "proxy/sign_in.h"

enum { REPLAY_BODY_MAX = 64 * KIB };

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
    struct client *connection; /* That the request came on. */
    struct flow up, down;
    struct deadline deadline;

    struct head *request, *trailers;
    struct buffer body; /* All that has come, while `replayable`. */
    bool replayable, expects_continue, answered_expect, signs_in, stops_upload;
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

static inline struct backend_counters *backend_counters(const struct exchange *exchange) {
    return &exchange->endpoint->backend->counters[thread_index];
}

static inline struct slice new_request_id(const struct exchange *exchange) {
    return (struct slice){exchange->new_request_id, exchange->has_new_request_id ? REQUEST_ID_LENGTH : 0};
}

/* exchange.c: the client's side, and the flow of data both ways. */
void exchange_start(struct proxy *proxy, struct stream *stream, struct client *client);
void exchange_on_client_failure(void *owner, const struct failure *failure);
void exchange_relay(struct exchange *exchange, struct flow *flow, struct stream *source, struct stream *sink,
                    struct slice data);
void exchange_unblock(struct exchange *exchange, struct flow *flow, struct stream *source);
void exchange_forget_body(struct exchange *exchange);

/* attempt.c: the backend's side, from the pick to the response or a retry. */
void exchange_attempt(struct exchange *exchange);
void exchange_on_backend_failure(void *owner, const struct failure *failure);

/* timeouts.c */
void exchange_note_progress(struct exchange *exchange);
void exchange_on_deadline(struct deadline *deadline);

/* outcome.c: the end, and what is counted and logged. */
void exchange_finish(struct exchange *exchange);
void exchange_finish_if_done(struct exchange *exchange);
/* Answers with `status` and `text` if that is still possible, and otherwise cuts the response off. */
void exchange_give_up(struct exchange *exchange, unsigned status, const char *text);
/* Lets go of the backend's stream, or of the wait for one. */
void exchange_hang_up(struct exchange *exchange);
/* It no longer counts as in flight. */
void exchange_uncount(struct exchange *exchange);
void exchange_count_tunnel(struct exchange *exchange, int change);
void exchange_count_own_response(struct exchange *exchange, unsigned status);
void exchange_log_failure(const struct exchange *exchange, const char *side, const char *detail);
