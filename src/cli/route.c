/* `ringway route`: each key's owner and further choices. */
#include "base/memory.h"
#include "cli/commands.h"
#include "cli/keyfile.h"
#include "cli/output.h"
#include "cli/preview.h"

enum {
    FLUSH_SIZE = 64 * KIB
};

struct router {
    struct preview preview;
    size_t *choices, wanted;
    bool json;
};

/* Needs two bytes for each of the field's. */
static char *put_field(char *out, struct slice field) {
    static const char escapes[256] = {['\t'] = 't', ['\n'] = 'n', ['\r'] = 'r', ['\\'] = '\\'};
    for (size_t i = 0; i < field.length; i++) {
        char escape = escapes[(unsigned char)field.data[i]];
        if (escape) {
            *out++ = '\\';
            *out++ = escape;
        } else {
            *out++ = field.data[i];
        }
    }
    return out;
}

static void print_field(struct slice field, char separator) {
    char *end = put_field(buffer_reserve(&output, 2 * field.length + 1), field);
    *end = separator;
    buffer_commit(&output, end + 1);
}

static const char *choice_name(const struct router *router, size_t choice) {
    return router->preview.members[router->choices[choice]].name;
}

static void print_line(const struct router *router, struct slice key, size_t count) {
    print_field(key, '\t');
    for (size_t i = 0; i < count; i++)
        print_field(slice_of(choice_name(router, i)), i + 1 < count ? '\t' : '\n');
}

static json_t *hex_string(struct slice bytes) {
    char *digits = memory_new(bytes.length, 2);
    for (size_t i = 0; i < bytes.length; i++)
        put_hex(digits + 2 * i, (unsigned char)bytes.data[i], 2);
    json_t *string = json_stringn(digits, 2 * bytes.length);
    free(digits);
    return string;
}

/* A key that is not UTF-8 is null, and given as `key_hex`. */
static void print_json(const struct router *router, struct slice key, size_t count) {
    json_t *text = json_stringn(key.data, key.length), *order = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(order, json_string(choice_name(router, i)));
    output_json(json_pack("{so? so* ss so}", "key", text, "key_hex", text ? NULL : hex_string(key), "owner",
                          choice_name(router, 0), "order", order),
                JSON_COMPACT);
}

static bool route_key(struct slice value, void *context) {
    struct router *router = context;
    struct slice key = preview_key(&router->preview, value);
    if (key.length == 0)
        return true;
    size_t count =
        ringway_order(router->preview.placement, key.data, key.length, router->choices, router->wanted);
    (router->json ? print_json : print_line)(router, key, count);
    return buffer_length(&output) < FLUSH_SIZE || output_flush();
}

static int route_keys(struct router *router, const struct call *call) {
    if (router->preview.count == 0) {
        complain("%s shows no backend in service for pool %s", call->operands[0], router->preview.pool->name);
        return EXIT_FAILURE;
    }
    if (call->operand_count == 1)
        return keyfile_read("-", route_key, router) ? EXIT_SUCCESS : EXIT_FAILURE;

    for (size_t i = 1; i < call->operand_count; i++)
        if (preview_key(&router->preview, slice_of(call->operands[i])).length == 0) {
            complain("key %zu is empty; a request without a key has no owner", i);
            return EXIT_USAGE;
        }
    for (size_t i = 1; i < call->operand_count; i++)
        route_key(slice_of(call->operands[i]), router);
    return EXIT_SUCCESS;
}

static int route_in_pool(const struct pool_config *pool, const struct call *call) {
    struct router router = {.wanted = pool->failover ? 1 + call->next : 1, .json = call->json};
    router.choices = memory_new(router.wanted, sizeof *router.choices);
    preview_open(&router.preview, pool);
    for (size_t i = 0; i < json_array_size(router.preview.notes); i++)
        complain("note: %s", json_string_value(json_array_get(router.preview.notes, i)));
    if (call->next && !pool->failover)
        complain("note: with failover = false a key has no further choices");

    int status = route_keys(&router, call);
    preview_close(&router.preview);
    free(router.choices);
    return status;
}

/* Returns NULL after a complaint. */
static const struct pool_config *choose_pool(const struct config *config, const char *name) {
    if (!name && config->pools.count == 1)
        return config->pools.items;
    const struct pool_config *pool = name ? preview_find_pool(config, name) : NULL;
    if (pool)
        return pool;

    struct buffer names = {0};
    for (size_t i = 0; i < config->pools.count; i++)
        buffer_format(&names, "%s%s", i ? ", " : "", config->pools.items[i].name);
    if (name)
        complain("%s has no pool \"%s\"; it has %.*s", config->path, name,
                 SLICE_FORMAT(buffer_bytes(&names)));
    else
        complain("choose a pool with --pool: %.*s", SLICE_FORMAT(buffer_bytes(&names)));
    buffer_clear(&names);
    return NULL;
}

int command_route(const struct call *call) {
    struct config *config = preview_load(call->operands[0]);
    if (!config)
        return EXIT_FAILURE;
    const struct pool_config *pool = choose_pool(config, call->pool);
    int status = pool ? route_in_pool(pool, call) : EXIT_USAGE;
    config_free(config);
    return status;
}
