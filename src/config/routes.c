/* Paths, and the pools that routes lead to. */
#include "config/names.h"
#include "config/path.h"
#include "config/reader.h"

/* Guessing takes a look at every pool. */
enum { MOST_GUESSES = 20 };

static const char *check_path(const struct value *value) {
    if (value->text.data[0] != '/')
        return expectation(value->reader, value->option);
    return is_target(value->text) ? NULL : "write a space as %20, and # as %23";
}

const char *read_target(const struct value *value) {
    *(const char **)value->target = value->text.data;
    return check_path(value);
}

const char *read_route_path(const struct value *value) {
    if (strchr(value->text.data, '?'))
        return "a route does not look at the query; leave it out";
    if (slice_end(value->text)[-1] == '*')
        return "it is a prefix already; leave out the *";
    char *normal = arena_new(&value->reader->kept, value->text.length + 1, 1);
    *(struct slice *)value->target = slice_between(normal, put_normal_path(normal, value->text));
    return check_path(value);
}

static void report_unknown_pool(struct reader *reader, const struct node *route, const char *name,
                                const struct names *pools, bool may_guess) {
    struct guess guess = {.typed = slice_of(name)};
    for (size_t i = 0; may_guess && i < pools->count; i++)
        guess_offer(&guess, pools->texts[i]);
    if (guess.best)
        FAULT(reader, node_place(route, "pool"), "there is no pool %s; did you mean %s?",
              quoted(reader, guess.typed), quoted(reader, slice_of(guess.best)));
    else
        FAULT(reader, node_place(route, "pool"), "there is no pool %s; name one of the [pools.NAME] tables",
              quoted(reader, guess.typed));
}

static void link_routes(struct reader *reader, const struct node *list, struct config *config) {
    const char **texts = arena_new(&reader->scratch, config->pools.count, sizeof *texts);
    for (size_t i = 0; i < config->pools.count; i++)
        texts[i] = config->pools.items[i].name;
    struct names pools = names_index(&reader->scratch, texts, config->pools.count);

    size_t unknown = 0;
    for (size_t i = 0; i < config->routes.count; i++) {
        struct route_config *route = &config->routes.items[i];
        route->pool = route->pool_name ? names_find(&pools, route->pool_name) : NAME_ABSENT;
        if (route->pool_name && route->pool == NAME_ABSENT)
            report_unknown_pool(reader, node_item(list, i), route->pool_name, &pools,
                                unknown++ < MOST_GUESSES);
    }
}

static void warn_of_unreached(struct reader *reader, const struct node *top, const struct config *config) {
    const struct node *list = node_find(top, "routes");
    bool *is_reached = arena_new(&reader->scratch, config->pools.count, sizeof(bool));
    const struct node *takes_all = NULL;
    for (size_t i = 0; i < config->routes.count; i++) {
        const struct route_config *route = &config->routes.items[i];
        is_reached[route->pool] = true;
        if (takes_all)
            WARN(reader, node_item(list, i)->place,
                 "this route is never reached, since the one on line %u matches every request; put that last",
                 takes_all->place.line);
        else if (!route->host.length && route->path_prefix.length <= 1)
            takes_all = node_item(list, i);
    }
    for (size_t i = 0; i < config->pools.count; i++) {
        const struct node *pool = &node_find(top, "pools")->children[i];
        if (!is_reached[i])
            WARN(reader, pool->place, "no route leads to the pool %s; add one, or remove the pool",
                 quoted(reader, node_key(pool)));
    }
}

void finish_routes(struct reader *reader, const struct node *top, struct config *config) {
    const struct node *list = node_find(top, "routes");
    if (!config->pools.count)
        return;
    if (node_count(list)) {
        link_routes(reader, list, config);
        /* A route with a fault could look as if it matched everything. */
        if (!reader->faults->errors)
            warn_of_unreached(reader, top, config);
    } else if (config->pools.count > 1) {
        FAULT(reader, node_find(top, "pools")->children[1].place,
              "several pools need routes; add a [[routes]] table with pool = \"NAME\" for each");
    } else {
        config->routes.items = arena_new(&reader->kept, 1, sizeof(struct route_config));
        config->routes.items[0].pool_name = config->pools.items[0].name;
        config->routes.count = 1;
    }
}
