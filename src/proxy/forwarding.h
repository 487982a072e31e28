/* What ringway changes in the heads that it passes on. */
#pragma once

#include "http/stream.h"
#include "route/plan.h"

enum { REQUEST_ID_LENGTH = 32 };

struct forwarding {
    const struct head *request;
    const struct pool_config *pool;
    const struct origin *origin;
    const char *backend_name, *backend_authority;
    const struct plan *plan;
    bool sets_cookie;            /* That of the plan's key. */
    struct slice new_request_id; /* Empty if none is to be added. */
    uint64_t timeout_us;         /* What is left of its grpc-timeout, or 0 to pass that on as it is. */
    bool answered_expect, signs_in;
};

void forward_request(struct stream *backend, const struct head *request, const struct forwarding *how);
/* Drops the fields that the config sets, so that a client cannot forge them after the body. */
void filter_request_trailers(struct fields *trailers, const struct pool_config *pool,
                             const struct route_config *route);
/* Returns whether it stops the request's body. */
bool forward_response(struct stream *client, const struct head *response, const struct forwarding *how);

/* Sends a response of ringway's own, with the changes that the plan's route makes to it. */
void send_own_response(struct stream *client, const struct plan *plan, unsigned status, struct fields fields,
                       struct slice body);

/* Whether Max-Forwards says that ringway is the last hop. */
bool request_ends_here(const struct head *request);
