/* What ringway changes in the heads that it passes on. */
#pragma once

#include "http/stream.h"
#include "proxy/key.h"

enum { REQUEST_ID_LENGTH = 32 };

/* Where a request came from. */
struct origin {
    struct ip peer;   /* At the other end of the connection, or named by its PROXY header. */
    struct ip client; /* The peer, or behind trusted proxies the rightmost address that is not one. */
    bool trusted;     /* The peer is a trusted proxy. */
    bool secure;      /* This connection has TLS. */
};

struct origin origin_of(const struct head *request, const struct ip *peer, bool secure,
                        const struct config *config);

/* Whether the client used TLS, to ringway or to a trusted proxy that says so. */
bool origin_is_https(const struct origin *origin, const struct head *request);

struct forwarding {
    const struct head *request;
    const struct pool_config *pool;
    const struct origin *origin;
    const char *backend_name, *backend_authority;
    const struct key *key;
    bool sets_cookie;            /* That of the key. */
    struct slice new_request_id; /* Empty if none is to be added. */
    bool answered_expect, signs_in;
};

void forward_request(struct stream *backend, const struct head *request, const struct forwarding *how);
/* Returns whether it stops the request's body. */
bool forward_response(struct stream *client, const struct head *response, const struct forwarding *how);

/* Whether Max-Forwards says that ringway is the last hop. */
bool request_ends_here(const struct head *request);
