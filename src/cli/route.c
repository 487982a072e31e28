/* `ringway route`: each key's owner and further choices. */
#include "base/memory.h"
#include "cli/commands.h"
#include "cli/keyfile.h"
#include "cli/output.h"
#include "cli/preview.h"

enum { FLUSH_SIZE = 64 * KIB };

struct query {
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

static const char *choice_name(const struct query *query, size_t choice) {
    return query->preview.members[query->choices[choice]].name;
}

static void print_line(const struct query *query, struct slice key, size_t count) {
    print_field(key, '\t');
    for (size_t i = 0; i < count; i++)
        print_field(slice_of(choice_name(query, i)), i + 1 < count ? '\t' : '\n');
}

static bool needs_no_escape(struct slice text) {
    bool is_plain = true;
    for (size_t i = 0; i < text.length; i++)
        is_plain &= text.data[i] >= ' ' && text.data[i] <= '~' && text.data[i] != '"' && text.data[i] != '\\';
    return is_plain;
}

/* Returns false, having printed nothing, if the text is not UTF-8. Most text is spared the JSON library,
 * which would take several times as long as placing the key. */
static bool print_string(struct slice text) {
    if (needs_no_escape(text)) {
        char *out = put_slice(buffer_reserve(&output, text.length + 2), SLICE("\""));
        buffer_commit(&output, put_slice(put_slice(out, text), SLICE("\"")));
        return true;
    }
    json_t *string = json_stringn(text.data, text.length);
    if (!string)
        return false;
    append_json(&output, string);
    return true;
}

static void print_json(const struct query *query, struct slice key, size_t count) {
    buffer_append(&output, SLICE("{\"key\":"));
    if (!print_string(key)) {
        buffer_append(&output, SLICE("null,\"key_hex\":\""));
        for (size_t i = 0; i < key.length; i++)
            buffer_commit(&output, put_hex(buffer_reserve(&output, 2), (unsigned char)key.data[i], 2));
        buffer_append(&output, SLICE("\""));
    }
    buffer_append(&output, SLICE(",\"owner\":"));
    print_string(slice_of(choice_name(query, 0)));
    for (size_t i = 0; i < count; i++) {
        buffer_append(&output, i ? SLICE(",") : SLICE(",\"order\":["));
        print_string(slice_of(choice_name(query, i)));
    }
    buffer_append(&output, SLICE("]}\n"));
}

static bool route_key(struct slice value, void *context) {
    struct query *query = context;
    struct slice key = preview_key(&query->preview, value);
    if (key.length == 0)
        return true;
    size_t count = preview_order(&query->preview, key, query->choices, query->wanted);
    (query->json ? print_json : print_line)(query, key, count);
    return buffer_length(&output) < FLUSH_SIZE || output_flush();
}

static int route_keys(struct query *query, const struct arguments *arguments) {
    const struct pool_config *pool = query->preview.pool;
    if (pool->algorithm == ALGORITHM_PREFIX && config_body_sources(pool) == pool->keys.count) {
        complain("every key of pool %s is a prompt, so none has an owner", pool->name);
        return EXIT_FAILURE;
    }
    if (!pool->keys.count) {
        complain("pool %s has no key, so no request has an owner", pool->name);
        return EXIT_FAILURE;
    }
    if (query->preview.count == 0) {
        complain("%s shows no backend in service for pool %s", arguments->operands[0], pool->name);
        return EXIT_FAILURE;
    }
    if (arguments->operand_count == 1)
        return keyfile_read("-", route_key, query) ? EXIT_SUCCESS : EXIT_FAILURE;

    for (size_t i = 1; i < arguments->operand_count; i++)
        if (preview_key(&query->preview, slice_of(arguments->operands[i])).length == 0) {
            complain("key %zu is empty; a request without a key has no owner", i);
            return EXIT_USAGE;
        }
    for (size_t i = 1; i < arguments->operand_count; i++)
        route_key(slice_of(arguments->operands[i]), query);
    return EXIT_SUCCESS;
}

static int route_in_pool(const struct pool_config *pool, const struct arguments *arguments) {
    struct query query = {.wanted = pool->failover ? 1 + arguments->next : 1, .json = arguments->json};
    query.choices = memory_new(query.wanted, sizeof *query.choices);
    preview_open(&query.preview, pool);
    for (size_t i = 0; i < json_array_size(query.preview.notes); i++)
        complain("note: %s", json_string_value(json_array_get(query.preview.notes, i)));
    if (arguments->next && !pool->failover)
        complain("note: with failover = false a key has no further choices");

    int status = route_keys(&query, arguments);
    preview_close(&query.preview);
    free(query.choices);
    return status;
}

/* Returns NULL after a complaint. */
static const struct pool_config *choose_pool(const struct config *config, const char *name) {
    if (!name && config->pools.count == 1)
        return config->pools.items;
    if (!config->pools.count) {
        complain("%s has no pool", config->path);
        return NULL;
    }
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

int command_route(const struct arguments *arguments) {
    struct config *config = preview_load(arguments->operands[0]);
    if (!config)
        return EXIT_FAILURE;
    const struct pool_config *pool = choose_pool(config, arguments->pool);
    int status = pool ? route_in_pool(pool, arguments) : EXIT_USAGE;
    config_free(config);
    return status;
}
