#include "proxy/router.h"
#include "base/macros.h"
#include "suite.h"

static const char *const route_hosts[] = {"", "a.com", "b.a.com", "*.a.com", "*.com", "*.b.a.com"};
static const char *const route_paths[] = {"", "/", "/a", "/a/", "/ab", "/a/b", "/b/"};
static const char *const hosts[] = {"", "a.com", "b.a.com", "c.b.a.com", "ba.com", "com", "a.org"};
static const char *const paths[] = {"/",     "/a",     "/a/", "/ab", "/abc", "/a/b",
                                    "/a/bc", "/a/b/c", "/b",  "//a", "*"};

static bool matches(const struct route_config *route, struct slice host, struct slice path) {
    struct slice prefix = route->path_prefix;
    if (prefix.length && slice_end(prefix)[-1] == '/')
        prefix.length--;
    if (prefix.length && (!slice_starts_with(path, prefix) ||
                          (path.length > prefix.length && path.data[prefix.length] != '/')))
        return false;
    if (!slice_starts_with(route->host, SLICE("*")))
        return !route->host.length || slice_equals(route->host, host);
    struct slice suffix = slice_after(route->host, 1);
    return host.length > suffix.length &&
           slice_equals(slice_after(host, host.length - suffix.length), suffix);
}

START_TEST(the_table_finds_what_a_scan_of_the_routes_finds) {
    unsigned seed = 1;
    for (int round = 0; round < 300; round++) {
        struct route_config routes[8];
        struct config config = {.routes = {routes, 1 + (size_t)rand_r(&seed) % COUNT_OF(routes)}};
        for (size_t i = 0; i < config.routes.count; i++)
            routes[i] = (struct route_config){
                .host = slice_of(route_hosts[(size_t)rand_r(&seed) % COUNT_OF(route_hosts)]),
                .path_prefix = slice_of(route_paths[(size_t)rand_r(&seed) % COUNT_OF(route_paths)])};
        struct router *router = router_new(&config);
        for (size_t pair = 0; pair < COUNT_OF(hosts) * COUNT_OF(paths); pair++) {
            struct slice host = slice_of(hosts[pair % COUNT_OF(hosts)]),
                         path = slice_of(paths[pair / COUNT_OF(hosts)]);
            const struct route_config *first = NULL;
            for (size_t i = config.routes.count; i-- > 0;)
                first = matches(&routes[i], host, path) ? &routes[i] : first;
            ck_assert_ptr_eq(router_match(router, host, path), first);
        }
        router_free(router);
    }
}

RUN_TESTS("router", the_table_finds_what_a_scan_of_the_routes_finds)
