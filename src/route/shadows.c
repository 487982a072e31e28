/* Finds routes that can never match, because earlier ones take their requests. In doubt it is silent. */
#include "base/path.h"
#include "config/faults.h"
#include "route/conditions.h"
#include "route/router.h"

/* The requests that a route takes for one of its hosts and one of its paths. */
struct claim {
    const struct route_config *route;
    struct slice path;
};

static bool has_condition(const struct route_config *route, const struct condition *wanted) {
    FOR_EACH(condition, route->when)
        if (condition->identity == wanted->identity)
            return true;
    return false;
}

static bool regex_covers(const struct regex *regex, const struct claim *claim) {
    const struct regex *own = claim->route->path_regex;
    if (own && slice_equals(regex_pattern(own), regex_pattern(regex)))
        return true;
    return claim->route->paths.count &&
           regex_match(regex, claim->path, &(struct regex_work){0}) == REGEX_MATCHES;
}

static bool covers(const struct route_config *earlier, void *context) {
    const struct claim *claim = context;
    if (earlier == claim->route)
        return true;
    FOR_EACH(condition, earlier->when)
        if (!has_condition(claim->route, condition))
            return false;
    return (!earlier->paths.count || claim->route->paths.count) && route_takes_path(earlier, claim->path) &&
           (!earlier->path_regex || regex_covers(earlier->path_regex, claim));
}

static const struct route_config *first_taker(const struct router *router, struct slice host,
                                              struct claim claim) {
    char name[256] = "*";
    if (slice_starts_with(host, SLICE(".")))
        host = slice_between(name, put_slice(name + 1, slice_first(host, sizeof name - 1)));
    const struct route_config *taker = router_find(router, host, claim.path, covers, &claim);
    return taker ? taker : claim.route;
}

/* The last route that gets any of the requests that `route` matches: itself, if it is reachable. */
static const struct route_config *last_taker(const struct router *router, const struct route_config *route) {
    struct slice start = route->path_regex ? path_parent(regex_prefix(route->path_regex)) : SLICE_EMPTY;
    const struct slice *paths = route->paths.count      ? route->paths.items
                                : route->prefixes.count ? route->prefixes.items
                                                        : &start;
    const struct route_config *last = NULL;
    for (size_t i = 0; i < LARGER(route->hosts.count, 1) && (!last || last < route); i++) {
        for (size_t j = 0; j < LARGER(route->paths.count + route->prefixes.count, 1); j++) {
            const struct route_config *taker =
                first_taker(router, route->hosts.count ? route->hosts.items[i] : SLICE_EMPTY,
                            (struct claim){route, paths[j]});
            last = last ? LARGER(last, taker) : taker;
        }
    }
    return last;
}

void warn_of_unreachable_routes(const struct config *config, struct faults *faults) {
    struct router *router = router_new(config);
    FOR_EACH(route, config->routes) {
        const struct route_config *taker = last_taker(router, route);
        bool is_elsewhere = taker->place.file != route->place.file;
        if (taker < route)
            faults_warn(faults, config->path, route->place,
                        "this route is never reached, since the one on line %u%s%s matches every request "
                        "that it would; "
                        "put this one first",
                        taker->place.line, is_elsewhere ? " of " : "",
                        !is_elsewhere       ? ""
                        : taker->place.file ? taker->place.file
                                            : config->path);
    }
    router_free(router);
    regex_close_thread();
}
