/* Backends from a Consul service, by blocking queries. */
#include <inttypes.h>

#include "base/buffer.h"
#include "base/memory.h"
#include "base/text.h"
#include "discovery/registry.h"

struct consul {
    struct source *source;
    struct registry *registry;
    uint64_t index; /* 0 makes the next query answer at once. */
    json_t *instances;
};

static void on_reply(void *context, json_t *reply) {
    struct consul *consul = context;
    uint64_t index;
    if (!json_is_array(reply) ||
        !slice_to_number(slice_of(registry_field(consul->registry, "X-Consul-Index")), &index)) {
        registry_fail(consul->registry, "the reply is not a list of instances");
        return;
    }
    if (!json_array_size(reply) &&
        strcmp(registry_field(consul->registry, "X-Consul-Results-Filtered-By-ACLs"), "true") == 0) {
        registry_fail(consul->registry, "the token may not read the service or its nodes");
        return;
    }
    registry_cancel(consul->registry);
    consul->index = index < consul->index ? 0 : LARGER(index, 1);
    json_decref(consul->instances);
    consul->instances = json_incref(reply);
    source_changed(consul->source);
    source_restart(consul->source, REGISTRY_PAUSE_MS);
}

static void add_escaped(struct buffer *target, const char *before, const char *text) {
    if (!text)
        return;
    char *escaped = registry_escape(text);
    buffer_format(target, "%s%s", before, escaped);
    free(escaped);
}

static void consul_start(void *state) {
    struct consul *consul = state;
    const struct discovery_config *options = source_options(consul->source);
    if (consul->source->is_failing)
        consul->index = 0;
    struct registry_request request = {.on_reply = on_reply};
    if (!registry_read_token(consul->registry, options->token_file, "X-Consul-Token: ", &request))
        return;
    if (consul->index) /* The server adds up to a sixteenth to the wait. */
        request.timeout_ms = REGISTRY_WATCH_MS + REGISTRY_REPLY_TIMEOUT_MS;

    struct buffer target = {0};
    add_escaped(&target, "/v1/health/service/", options->service);
    buffer_format(&target, "?index=%" PRIu64 "&wait=%ds", consul->index, REGISTRY_WATCH_SECONDS);
    add_escaped(&target, "&tag=", options->tag);
    add_escaped(&target, "&dc=", options->datacenter);
    request.target = text_from_slice(buffer_bytes(&target));
    buffer_clear(&target);
    registry_send(consul->registry, request);
}

static bool has_check(const json_t *instance, const char *status) {
    const json_t *checks = json_object_get(instance, "Checks");
    for (size_t i = 0; i < json_array_size(checks); i++)
        if (text_is(json_array_get(checks, i), "Status", status))
            return true;
    return false;
}

/* As in Consul's own DNS, an instance with a warning still serves, with the weight that it has for that. */
static void add_instance(struct listing *listing, const json_t *instance, bool uses_weights) {
    const json_t *node = json_object_get(instance, "Node");
    const json_t *service = json_object_get(instance, "Service");
    const json_t *given = json_object_get(json_object_get(service, "Weights"),
                                          has_check(instance, "warning") ? "Warning" : "Passing");
    double weight = uses_weights && given ? json_number_value(given) : 1;
    if (has_check(instance, "critical") || weight == 0)
        return;
    const char *host = text_of(*text_of(service, "Address") ? service : node, "Address");
    char *name = text_format("%s/%s", text_of(node, "Node"), text_of(service, "ID"));
    const char *problem = listing_add_host(listing, name, host, integer_of(service, "Port"), weight);
    if (problem)
        listing_skip(listing, slice_of(name), problem);
    free(name);
}

static void consul_list(void *state, struct listing *listing) {
    const struct consul *consul = state;
    for (size_t i = 0; i < json_array_size(consul->instances); i++)
        add_instance(listing, json_array_get(consul->instances, i), source_options(consul->source)->weights);
}

static void *consul_open(struct source *source) {
    struct consul *consul = memory_new(1, sizeof *consul);
    *consul = (struct consul){.source = source, .registry = registry_new(source, consul)};
    return consul;
}

static void consul_close(void *state) {
    struct consul *consul = state;
    registry_free(consul->registry);
    json_decref(consul->instances);
    free(consul);
}

const struct source_type consul_source = {.is_watched = true,
                                          .open = consul_open,
                                          .start = consul_start,
                                          .list = consul_list,
                                          .close = consul_close};
