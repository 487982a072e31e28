/* Which of a registry's servers a source talks to, and the credentials that it shows.
 *
 * The server's name is resolved here, because libcurl and libzookeeper would block to do it, and would not
 * know about `resolvers`. */
#pragma once

#include "discovery/source.h"

/* Set `source` and `on_found`, and zero the rest. */
struct endpoint {
    struct source *source;
    void (*on_found)(struct endpoint *endpoint, const struct address *ip_and_port);
    size_t failures;
    struct address address;
    struct host_addresses found;
    struct dns_query *query;
};

/* The configured address whose turn it is, or NULL if there is none. */
const char *endpoint_choice(const struct endpoint *endpoint);
/* Calls `on_found`, perhaps at once, or fails. */
void endpoint_find(struct endpoint *endpoint, const char *host_and_port);
/* Fails the source, naming the server, and gives the next server its turn. */
void endpoint_fail(struct endpoint *endpoint, const char *format, ...) PRINTF_LIKE(2, 3);
void endpoint_close(struct endpoint *endpoint);

/* Reads a file of one line, such as a token. Returns NULL after failing the source. Release it with free().
 */
char *source_read_line(struct source *source, const char *path);
