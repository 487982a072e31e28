/* DNS lookups on the loop. A callback never runs inside the call that asked for it. */
#pragma once

#include <uv.h>

#include "config/config.h"
#include "discovery/addresses.h"

struct dns;
struct dns_query;

struct dns *dns_new(uv_loop_t *loop);
/* Asks these servers from now on, or the system's if there are none. */
void dns_use_servers(struct dns *dns, const struct address *servers, size_t count);
/* Not from one of its own callbacks. None follows. */
void dns_free(struct dns *dns);

/* Looks in the hosts file, then in DNS with the search domains, and updates `addresses`. Both families come
 * from the first name that has either. */
struct dns_query *dns_find_host(struct dns *dns, const char *name, struct host_addresses *addresses,
                                void (*on_done)(void *context, bool changed), void *context);

struct service_record {
    char target[256]; /* Lower case, with no final dot. */
    uint16_t port, priority, weight;
};

/* With a `problem` nothing is known. Without one, no record means that the name has none. */
typedef void service_callback(void *context, const char *problem, const struct service_record *records,
                              size_t count);

struct dns_query *dns_find_service(struct dns *dns, const char *name, service_callback *on_done,
                                   void *context);

/* For a query whose callback has not begun, or NULL. */
void dns_cancel(struct dns_query *query);
