/* Which of a registry's servers a source talks to. Each failure gives the next one its turn.
 *
 * The server's name is resolved here, because libcurl and libzookeeper would block to do it, and would not
 * know about `resolvers`. */
#pragma once

#include "discovery/source.h"

/* Set `source` and `on_found`, and zero the rest. */
struct rotation {
    struct source *source;
    void (*on_found)(struct rotation *rotation, const struct address *ip_and_port);
    size_t failures;
    struct address address;
    struct host_addresses found;
    struct dns_query *query;
};

/* The configured address whose turn it is, or NULL if there is none. */
const char *rotation_current(const struct rotation *rotation);
/* Calls `on_found`, perhaps at once, or fails. */
void rotation_resolve(struct rotation *rotation, const char *host_and_port);
/* Fails the source, naming the server, and gives the next server its turn. */
void rotation_fail(struct rotation *rotation, const char *format, ...) PRINTF_LIKE(2, 3);
void rotation_close(struct rotation *rotation);
