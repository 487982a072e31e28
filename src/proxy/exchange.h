/* One request and its response, in any version of HTTP on either side. Private to proxy/.
 *
 *   ARRIVING -> plan -> [COLLECTING the body -> plan] -> ATTEMPTING -> RESPONDING -> [TUNNEL] -> finish
 *                                                     -> [DISCARDING the body] -> answer -> finish
 *
 * A function that may finish the exchange, which frees it, is always the last thing that its caller does. */
#pragma once

#include "http/grpc.h"
#include "proxy/attempt.h"
#include "proxy/body.h"
#include "proxy/forwarding.h"
#include "proxy/proxy.h"
#include "proxy/sign_in.h"

enum { IDLE_MS = 1000 }; /* A backend that has said nothing for this long is late, or its response is idle. */

enum phase {
    PHASE_ARRIVING,
    PHASE_COLLECTING,
    PHASE_DISCARDING,
    PHASE_ATTEMPTING,
    PHASE_RESPONDING,
    PHASE_TUNNEL
};

struct exchange {
    struct proxy *proxy;
    struct routing_lease *lease;
    enum phase phase;

    /* The client. */
    struct stream *client;
    struct client *connection; /* That the request came on. NULL for a broadcast whose client has left. */
    struct origin origin;
    const char *tls_version; /* For the log. */
    bool upload_paused;      /* Until the newest attempt has sent what is held. */
    bool half_closed;

    /* The request. */
    struct head *request;
    struct request_body body;
    struct plan plan;
    size_t plan_charge;        /* What the plan takes of the body budget. */
    struct plan_job *plan_job; /* While a helper thread has the body. */
    char new_request_id[REQUEST_ID_LENGTH];
    bool has_new_request_id, is_broadcast, expects_continue, answered_expect, signs_in, passed_limit;

    /* Its attempts. There are several only while the whole body is held. */
    const struct pool_config *config;
    struct pool *pool;
    struct demand demand;
    struct attempt *attempt;   /* The newest of those that are open. */
    struct endpoint *endpoint; /* Where it went last. */
    struct buffer tried;       /* The ids of backends that have failed it. */
    struct buffer went_before; /* For the log: where it went before `endpoint`, as names that a NUL ends. */
    unsigned retries;
    bool spilled, spread;
    uint64_t waited_us;          /* For places, over all its attempts. */
    uint64_t connect_us;         /* How long its last new connection took. */
    struct broadcast *broadcast; /* While its owner's response waits for the other backends. */

    /* The response. */
    bool response_paused; /* Until the client has drained. */
    bool response_ended, stops_upload;
    unsigned interim_heads;
    unsigned status; /* Of the final response, once its head is sent. */
    uint64_t response_bytes;
    const char *failure;
    enum grpc_status grpc_status; /* If not GRPC_OK, what a gRPC client is told in place of an error. */

    const struct timeouts_config *timeouts;
    struct deadline tick;
    uint64_t started_us, responded_us;
    uint64_t deadline_us;      /* By its grpc-timeout, or 0. */
    uint64_t progress_ms;      /* When anything last moved. */
    uint64_t peers_watched_ms; /* When stream_watch_peer() was last due. */
};

static inline struct slice new_request_id(const struct exchange *exchange) {
    return (struct slice){exchange->new_request_id, exchange->has_new_request_id ? REQUEST_ID_LENGTH : 0};
}

/* exchange.c: the request, from its head to its end. */
void exchange_start(struct proxy *proxy, struct stream *stream, struct client *client);
void exchange_on_client_failure(void *owner, const struct failure *failure);
/* Takes the request as far as its plan goes. */
void exchange_follow_plan(struct exchange *exchange);
void exchange_refuse_body(struct exchange *exchange);
/* Pauses the client or lets it go on, as the newest attempt needs. */
void exchange_pace_upload(struct exchange *exchange);
/* The request will not be sent again. */
void exchange_forget_body(struct exchange *exchange);

/* body_plan.c: plans again with a body that has ended or is too long, and follows that plan. */
void exchange_plan_by_body(struct exchange *exchange);
void plan_job_abandon(struct plan_job *job);

/* answer.c: ringway's own responses. */
/* Sends the route's redirect or fixed response, and finishes. */
void exchange_answer(struct exchange *exchange);
void exchange_answer_as_last_hop(struct exchange *exchange);
void exchange_refuse_rate(struct exchange *exchange, uint64_t wait_ns);
/* Answers with `status` and `text` if that is still possible, and otherwise cuts the response off. */
void exchange_give_up(struct exchange *exchange, unsigned status, const char *text);

/* failover.c: which attempts are made. */
void exchange_attempt(struct exchange *exchange);
/* Whether it can be sent twice, whatever is still to come from the client. */
bool exchange_is_repeatable(const struct exchange *exchange);
bool exchange_may_repeat(const struct exchange *exchange, const struct failure *failure);
void exchange_count_retry(struct exchange *exchange);
/* Asks the next choice too, if the newest attempt waits on a frozen backend and that is safe. */
void exchange_rescue(struct exchange *exchange);

/* broadcast.c: a request that goes to its owner, and then to every other backend. */
bool exchange_is_broadcast(const struct exchange *exchange);
/* Takes over the owner's attempt at its final head. Returns false if the response is simply to be relayed. */
bool broadcast_begin(struct attempt *owner, const struct head *response);
/* Returns whether the exchange goes on without its client, which has left. */
bool broadcast_outlive_client(struct exchange *exchange);
/* Finishes the exchanges of this thread that do. */
void broadcasts_close_thread(void);
/* Fails the other backends that are frozen. */
void broadcast_check(struct exchange *exchange);
void broadcast_free(struct broadcast *broadcast);

/* response.c */
struct forwarding exchange_forwarding(const struct attempt *attempt);
void exchange_relay_head(struct attempt *attempt, const struct head *response);
void exchange_relay_data(struct attempt *attempt, struct slice data, size_t length);
void exchange_relay_end(struct attempt *attempt, struct fields trailers);
void exchange_on_client_drained(void *owner);

/* timeouts.c */
void exchange_start_timing(struct exchange *exchange, const struct timeouts_config *timeouts);

static inline void exchange_note_progress(struct exchange *exchange) {
    exchange->progress_ms = clock_now_ms();
}

/* outcome.c: the end, and what is counted and logged. */
void exchange_finish(struct exchange *exchange);
/* Otherwise it notes progress. */
void exchange_finish_if_done(struct exchange *exchange);
void exchange_count_tunnel(struct exchange *exchange, int change);
/* `attempt` may be NULL. */
void exchange_log_failure(const struct exchange *exchange, const struct attempt *attempt, const char *side,
                          const char *detail);
