#include "admin/admin.h"

#include <jansson.h>

#include "http/reply.h"
#include "pool/pick.h"

struct call {
    struct admin *admin;
    struct stream *stream;
};

static void finish(struct call *call) {
    stream_close(call->stream);
    free(call);
}

static json_t *number(uint64_t value) {
    return json_integer((json_int_t)value);
}

static json_t *describe_backends(const struct admin_pool *pool) {
    const struct roster *roster = pool->roster;
    struct pick_request request = {.pool = pool->pool, .config = pool->config, .roster = roster};
    bool *serving = memory_new(roster->count, sizeof *serving);
    double *shares = memory_new(roster->count, sizeof *shares);
    for (size_t i = 0; i < roster->count; i++)
        serving[i] = backend_serving_fraction(roster->entries[i].backend) > 0;
    ringway_shares(roster->placement, serving, shares);
    json_t *list = json_array();
    for (size_t i = 0; i < roster->count; i++) {
        const struct roster_entry *entry = &roster->entries[i];
        struct backend *backend = entry->backend;
        uint32_t capacity = pick_capacity(&request, entry);
        json_array_append_new(
            list,
            json_pack("{ss ss sf so sf ss ss? so so so so so}", "name", backend->name, "address",
                      entry->endpoint->address, "weight", entry->weight, "vnodes",
                      number(ringway_points(&roster->options, entry->weight)), "share", shares[i], "state",
                      backend_state_name(backend_state(backend)), "reason",
                      backend->reason[0] ? backend->reason : NULL, "inflight", number(backend->inflight),
                      "capacity", capacity == UINT32_MAX ? json_null() : number(capacity), "tunnels",
                      number(COUNTER_SUM(backend->counters, tunnels)), "requests",
                      number(COUNTER_SUM(backend->counters, requests)), "failures",
                      number(COUNTER_SUM(backend->counters, failures))));
    }
    free(serving);
    free(shares);
    return list;
}

static json_t *describe_pool(const struct admin_pool *pool) {
    char fingerprint[17] = "";
    put_hex(fingerprint, pool->roster->fingerprint, 16);
    const struct pool_slot *slots = pool->pool->slots;
    json_t *object = json_pack(
        "{ss ss so so so so so so so}", "algorithm", config_algorithm_name(pool->roster->options.algorithm),
        "fingerprint", fingerprint, "inflight", number(COUNTER_SUM(slots, inflight)), "tunnels",
        number(COUNTER_SUM(slots, tunnels)), "requests", number(COUNTER_SUM(slots, requests)), "spilled",
        number(COUNTER_SUM(slots, spilled)), "retried", number(COUNTER_SUM(slots, retried)), "keyless",
        number(COUNTER_SUM(slots, keyless)), "backends", describe_backends(pool));
    const struct discovery_status *source = &pool->discovery;
    if (source->type != DISCOVERY_NONE)
        json_object_set_new(
            object, "discovery",
            json_pack("{ss ss ss? so so so so so}", "type", config_discovery_name(source->type), "state",
                      source->state, "last_error", source->last_error, "age_seconds",
                      source->has_data ? json_real((double)source->age_ms / 1000) : json_null(), "members",
                      number(source->members), "skipped", number(source->skipped), "updates",
                      number(source->updates), "errors", number(source->errors)));
    return object;
}

static void send_status(struct call *call) {
    const struct admin_host *host = call->admin->host;
    struct admin_view view = host->view();
    json_t *pools = json_object(), *workers = json_array();
    for (size_t i = 0; i < view.config->pools.count; i++) {
        struct admin_pool pool = host->pool(i);
        json_object_set_new(pools, pool.config->name, describe_pool(&pool));
    }
    for (unsigned i = 0; i + 1 < thread_count; i++)
        json_array_append_new(workers, number(host->worker_connections(i)));
    json_t *status =
        json_pack("{ss so ss so s{so ss?} s{so so so so so} so}", "version", RINGWAY_VERSION,
                  "uptime_seconds", number(view.uptime_ms / 1000), "io", view.io, "workers",
                  number(thread_count - 1), "config", "generation", number(view.generation), "last_error",
                  view.last_error, "connections", "open", number(view.connections), "limit",
                  number(view.max_connections), "accepted", number(view.connections_accepted), "refused",
                  number(view.connections_refused), "per_worker", workers, "pools", pools);
    char *text = memory_check(json_dumps(status, 0));
    struct field type = {SLICE("Content-Type"), SLICE("application/json"), FIELD_OTHER};
    reply_send(call->stream, 200, (struct fields){&type, 1}, slice_of(text));
    free(text);
    json_decref(status);
}

static void on_head(void *owner, const struct head *head) {
    struct call *call = owner;
    struct slice path = head_path(head);
    const char *unready = call->admin->host->view().unready;
    if (slice_equals(path, SLICE("/readyz")) && unready)
        reply_error(call->stream, 503, unready);
    else if (slice_equals(path, SLICE("/readyz")) || slice_equals(path, SLICE("/healthz")))
        reply_send(call->stream, 200, NO_FIELDS, SLICE("ok\n"));
    else if (slice_equals(path, SLICE("/status")))
        send_status(call);
    else
        reply_error(call->stream, 404, "there is no such endpoint");
    finish(call);
}

static void on_failure(void *owner, const struct failure *failure) {
    struct call *call = owner;
    if (failure->status)
        reply_error(call->stream, failure->status, failure->detail);
    finish(call);
}

static void on_stream(struct service *service, struct stream *stream, const struct client *client) {
    static const struct stream_events events = {.on_head = on_head, .on_failure = on_failure};
    struct call *call = memory_new(1, sizeof *call);
    *call = (struct call){CONTAINER_OF(service, struct admin, service), stream};
    stream_own(stream, &events, call);
}

void admin_init(struct admin *admin, const struct admin_host *host) {
    admin->host = host;
    admin->service =
        (struct service){.on_stream = on_stream, .request_head_ms = 10000, .client_idle_ms = 75000};
    service_init(&admin->service);
}
