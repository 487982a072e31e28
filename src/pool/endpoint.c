#include "pool/endpoint.h"

static void describe(struct endpoint *endpoint, const struct member *member, const struct pool_config *pool) {
    const struct address *address = &member->config.address;
    struct slice host = member->hostname[0] ? slice_of(member->hostname) : address_host(address);
    if (pool->tls.server_name)
        host = slice_of(pool->tls.server_name);
    else if (address->kind == ADDRESS_UNIX)
        host = SLICE("localhost");

    endpoint->protocol = pool->protocol;
    endpoint->socket_count = member->socket_count;
    memcpy(endpoint->sockets, member->sockets, sizeof endpoint->sockets);
    slice_to_text(endpoint->address, sizeof endpoint->address, slice_of(address->text));
    slice_to_text(endpoint->authority, sizeof endpoint->authority,
                  slice_of(address->kind == ADDRESS_UNIX ? "localhost" : address->text));
    slice_to_text(endpoint->tls_name, sizeof endpoint->tls_name, host);
}

static bool is_same(const struct endpoint *a, const struct endpoint *b) {
    bool same = a->protocol == b->protocol && tls_context_equals(a->tls, b->tls) &&
                a->socket_count == b->socket_count && strcmp(a->address, b->address) == 0 &&
                strcmp(a->tls_name, b->tls_name) == 0;
    for (size_t i = 0; same && i < a->socket_count; i++)
        same = socket_address_equals(&a->sockets[i], &b->sockets[i]);
    return same;
}

struct endpoint *endpoint_for(struct endpoint *previous, struct backend *backend, const struct member *member,
                              const struct pool_config *pool, struct tls_context *tls) {
    struct endpoint wanted = {.backend = backend, .tls = tls, .references = 1};
    describe(&wanted, member, pool);
    if (previous && is_same(previous, &wanted)) {
        refcount_raise(&previous->references);
        return previous;
    }
    struct endpoint *endpoint = memory_new_aligned(sizeof *endpoint + thread_count * sizeof *endpoint->slots);
    *endpoint = wanted;
    backend_hold(backend);
    tls_context_hold(tls);
    for (unsigned i = 0; i < thread_count; i++) {
        list_init(&endpoint->slots[i].ready);
        list_init(&endpoint->slots[i].connecting);
    }
    return endpoint;
}

void endpoint_release(struct endpoint *endpoint) {
    if (!refcount_lower(&endpoint->references))
        return;
    for (unsigned i = 0; i < thread_count; i++)
        tls_ticket_free(endpoint->slots[i].ticket);
    tls_context_release(endpoint->tls);
    backend_release(endpoint->backend);
    free(endpoint);
}
