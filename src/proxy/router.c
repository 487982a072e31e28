/* A hash table holds each route under its host and path. A request looks up every pair that could match it:
 * its host, each of its parent domains and no host, with each of its path's leading segments. */
#include "proxy/router.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/block.h"
#include "config/path.h"
#include "http/message.h"

enum { HOST_MAX = 255 };

struct rule {
    struct slice host; /* "example.com", ".example.com" for its subdomains, or empty. */
    struct slice path; /* With no final slash. */
    const struct route_config *route;
};

struct router {
    size_t longest_path;
    bool has_hosts, has_wildcards;
    size_t mask;
    struct rule rules[];
};

/* The rule for this pair, or the free place where it would be. */
static const struct rule *find_rule(const struct router *router, struct slice host, struct slice path) {
    size_t at = XXH3_64bits_withSeed(path.data, path.length, XXH3_64bits(host.data, host.length));
    for (;; at++) {
        const struct rule *rule = &router->rules[at & router->mask];
        if (!rule->route || (slice_equals(rule->host, host) && slice_equals(rule->path, path)))
            return rule;
    }
}

static struct slice without_final(struct slice text, char last) {
    return text.length && slice_end(text)[-1] == last ? slice_first(text, text.length - 1) : text;
}

struct router *router_new(const struct config *config) {
    size_t size = block_size(4 * config->routes.count);
    struct router *router = memory_new(1, sizeof *router + size * sizeof *router->rules);
    router->mask = size - 1;
    for (size_t i = 0; i < config->routes.count; i++) {
        const struct route_config *route = &config->routes.items[i];
        bool is_wildcard = slice_starts_with(route->host, SLICE("*"));
        struct slice host = without_final(is_wildcard ? slice_after(route->host, 1) : route->host, '.');
        struct slice path = without_final(route->path_prefix, '/');
        struct rule *rule = (struct rule *)find_rule(router, host, path);
        if (!rule->route)
            *rule = (struct rule){host, path, route};
        router->longest_path = LARGER(router->longest_path, path.length);
        router->has_hosts |= host.length > 0;
        router->has_wildcards |= is_wildcard;
    }
    return router;
}

void router_free(struct router *router) {
    free(router);
}

static const struct route_config *match_path(const struct router *router, struct slice host,
                                             struct slice path, const struct route_config *best) {
    for (size_t length = 0; length <= SMALLER(path.length, router->longest_path); length++) {
        if (length && length < path.length && path.data[length] != '/')
            continue;
        const struct route_config *route = find_rule(router, host, slice_first(path, length))->route;
        if (route && (!best || route < best))
            best = route;
    }
    return best;
}

static const struct route_config *match_host(const struct router *router, struct slice host,
                                             struct slice path) {
    const struct route_config *best = match_path(router, SLICE_EMPTY, path, NULL);
    if (!router->has_hosts)
        return best;
    /* Of a host that is too long for a route, only a parent domain can match. */
    host = without_final(host_name(host), '.');
    host = slice_after(host, host.length - SMALLER(host.length, HOST_MAX));
    char lower[HOST_MAX];
    put_lower(lower, host);

    for (size_t start = 0; start < host.length && (start == 0 || router->has_wildcards); start++)
        if ((lower[start] == '.') == (start > 0))
            best = match_path(router, (struct slice){lower + start, host.length - start}, path, best);
    return best;
}

const struct route_config *router_match(const struct router *router, struct slice host, struct slice path) {
    if (!router->longest_path)
        return match_host(router, host, SLICE_EMPTY);
    char *normal = block_take(path.length);
    const struct route_config *route =
        match_host(router, host, slice_between(normal, put_normal_path(normal, path)));
    block_give(normal, path.length);
    return route;
}
