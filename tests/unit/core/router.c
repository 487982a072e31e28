#include "route/router.h"

#include "config/faults.h"
#include "route/conditions.h"
#include "suite.h"

static const char *const route_hosts[] = {"'*'",       "'a.com'", "'b.a.com'",
                                          "'*.a.com'", "'*.com'", "['*.b.a.com', 'com']"};
static const char *const route_paths[] = {
    "path_prefix = '/'",     "path_prefix = '/a'",
    "path_prefix = '/a/'",   "path_prefix = ['/ab', '/b/']",
    "path_prefix = '/a/b'",  "path = '/a/'",
    "path = ['/', '/a/b']",  "path_regex = '^/a/b?'",
    "path_regex = 'c$'",     "path_regex = '^/a/|^/b'",
    "path_regex = '^/a/b/'", "when = { method = 'PUT' }",
};
static const char *const hosts[] = {"", "a.com", "b.a.com", "c.b.a.com", "ba.com", "com", "a.org"};
static const char *const paths[] = {"/",     "/a",     "/a/", "/ab", "/abc", "/a/b",
                                    "/a/bc", "/a/b/c", "/b",  "//a", "*"};

static bool is_for_host(const struct route_config *route, struct slice host) {
    FOR_EACH(name, route->hosts)
        if (!name->length || slice_equals(*name, host) ||
            (name->data[0] == '.' && host.length > name->length &&
             slice_equals(slice_after(host, host.length - name->length), *name)))
            return true;
    return false;
}

static struct config *make_config(unsigned *seed, struct faults *faults) {
    struct buffer text = {0};
    buffer_format(&text, "listen = ':1'\nroutes = [\n");
    for (int i = rand_r(seed) % 8; i >= 0; i--)
        buffer_format(&text, "{ host = %s, %s, respond = 200 },\n",
                      route_hosts[(size_t)rand_r(seed) % COUNT_OF(route_hosts)],
                      route_paths[(size_t)rand_r(seed) % COUNT_OF(route_paths)]);
    buffer_format(&text, "]");
    struct config *config = config_parse("/ringway.toml", buffer_bytes(&text), faults);
    buffer_clear(&text);
    return config;
}

START_TEST(the_table_finds_what_a_scan_finds_and_never_a_route_that_is_called_unreachable) {
    unsigned seed = 1;
    size_t warnings = 0;
    for (int round = 0; round < 500; round++) {
        struct faults faults = {0};
        struct config *config = make_config(&seed, &faults);
        struct router *router = router_new(config);
        warn_of_unreachable_routes(config, &faults);
        for (size_t pair = 0; pair < COUNT_OF(hosts) * COUNT_OF(paths); pair++) {
            struct head head = {.method = SLICE("GET"),
                                .host = slice_of(hosts[pair % COUNT_OF(hosts)]),
                                .target = slice_of(paths[pair / COUNT_OF(hosts)])};
            struct request_view view = {
                .facts = {.head = &head, .origin = &(struct origin){.secure = false}}};
            const struct route_config *first = NULL;
            FOR_EACH(route, config->routes)
                if (!first && is_for_host(route, head.host) && !route_mismatch(route, &view).kind)
                    first = route;
            ck_assert_ptr_eq(router_match(router, &view), first);
            for (size_t i = 0; first && i < faults.count; i++)
                ck_assert_uint_ne(faults.items[i].place.line, first->place.line);
            view_close(&view);
        }
        warnings += faults.warnings;
        faults_clear(&faults);
        router_free(router);
        config_free(config);
    }
    ck_assert_uint_gt(warnings, 100);
}

RUN_TESTS("router", the_table_finds_what_a_scan_finds_and_never_a_route_that_is_called_unreachable)
