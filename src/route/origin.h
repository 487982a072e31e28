/* Where a request came from: its client and its connection. */
#pragma once

#include "config/config.h"
#include "http/message.h"

struct origin {
    struct ip peer;   /* At the other end of the connection, or named by its PROXY header. */
    struct ip client; /* The peer, or behind trusted proxies the rightmost address that is not one. */
    const struct client_identity *identity; /* Or NULL. Valid only while the client is connected. */
    uint16_t port;                          /* The listener's, if the config reads it; otherwise 0. */
    bool trusted;                           /* The peer is a trusted proxy. */
    bool secure;                            /* This connection has TLS. */
};

/* Sets `client` and `trusted`. */
void origin_find_client(struct origin *origin, const struct head *request, const struct config *config);
/* Whether the client used TLS, to ringway or to a trusted proxy that says so. */
bool origin_is_https(const struct origin *origin, const struct head *request);
