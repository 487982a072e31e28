#include "server/keeper.h"

#include "base/json.h"
#include "io/loop.h"

static void on_members_changed(void *context) {
    struct keeper *keeper = context;
    keeper->needs_roster = true;
    keeper->on_change();
}

static const json_t *inherited_backend(const struct keeper *keeper, const char *name) {
    return json_object_get(json_object_get(keeper->record, "backends"), name);
}

static bool is_member_healthy(void *context, const char *name) {
    const struct keeper *keeper = context;
    if (!keeper->roster)
        return flag_at(inherited_backend(keeper, name), "healthy");
    const struct roster_entry *entry = roster_find(keeper->roster, name);
    return entry && entry->backend->healthy && !entry->backend->failed_connects &&
           !backend_is_ejected(entry->backend);
}

struct keeper *keeper_new(void (*on_change)(void), void (*traffic_alarm)(void)) {
    struct keeper *keeper = memory_new(1, sizeof *keeper);
    keeper->on_change = on_change;
    keeper->pool = pool_new();
    keeper->membership =
        membership_new(loop_uv(), (struct membership_owner){on_members_changed, is_member_healthy, keeper});
    keeper->monitor = monitor_new(keeper->pool, traffic_alarm);
    return keeper;
}

void keeper_free(struct keeper *keeper) {
    membership_close(keeper->membership);
    monitor_free(keeper->monitor);
    roster_release(keeper->roster);
    pool_release(keeper->pool);
    free(keeper);
}

void keeper_configure(struct keeper *keeper, const struct config *config, const struct pool_config *pool,
                      const struct handover *handover) {
    keeper->needs_roster = true;
    keeper->handover = handover;
    keeper->record =
        handover ? json_object_get(json_object_get(handover->record, "pools"), pool->name) : NULL;
    membership_configure(keeper->membership, config, pool);
    if (keeper->record)
        membership_restore(keeper->membership, json_object_get(keeper->record, "members"));
}

/* Returns whether the admin API had given any backend a weight. */
static bool restore_weights(const struct keeper *keeper, const struct roster *roster) {
    bool any = false;
    for (size_t i = 0; i < roster->count; i++) {
        struct backend *backend = roster->entries[i].backend;
        backend->admin_weight = number_at(inherited_backend(keeper, backend->name), "admin_weight");
        any |= backend->admin_weight > 0;
    }
    return any;
}

struct roster *keeper_build(const struct keeper *keeper, const struct member_list *members,
                            const struct pool_config *pool, struct tls_context *tls) {
    struct roster *roster = roster_new(keeper->roster, members->items, members->count, pool, tls);
    if (!keeper->record)
        return roster;
    if (roster->prefix_memory)
        handover_read_bytes(keeper->handover, json_object_get(keeper->record, "prefix_memory"),
                            prefix_memory_bytes(roster->prefix_memory),
                            prefix_memory_size(roster->prefix_memory));
    if (!restore_weights(keeper, roster))
        return roster;
    struct roster *weighted = roster_new(roster, members->items, members->count, pool, tls);
    roster_release(roster);
    for (size_t i = 0; i < weighted->earlier_count; i++)
        weighted->earlier[i].from = RAMP_END; /* The keys made that move under the predecessor. */
    return weighted;
}

void keeper_follow(struct keeper *keeper, struct roster *roster, const struct pool_config *pool) {
    bool is_new_pool = !keeper->roster && !keeper->record;
    keeper->roster = roster;
    monitor_follow(keeper->monitor, roster, pool, is_new_pool, json_object_get(keeper->record, "backends"));
    keeper->record = NULL;
}

json_t *keeper_record(const struct keeper *keeper, struct handover *handover) {
    const struct roster *roster = keeper->roster;
    json_t *backends = json_object();
    for (size_t i = 0; i < roster->count; i++) {
        const struct backend *backend = roster->entries[i].backend;
        json_t *record = monitor_record(backend);
        json_object_set_new(record, "admin_weight", json_real(backend->admin_weight));
        json_object_set_new(backends, backend->name, record);
    }
    struct prefix_memory *memory = roster->prefix_memory;
    return json_pack(
        "{so so so*}", "backends", backends, "members", membership_record(keeper->membership),
        "prefix_memory",
        memory ? handover_add_bytes(handover, prefix_memory_bytes(memory), prefix_memory_size(memory))
               : NULL);
}
