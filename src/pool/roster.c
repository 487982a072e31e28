#include "pool/roster.h"

static int compare_entries(const void *a, const void *b) {
    return strcmp((*(struct roster_entry *const *)a)->backend->name,
                  (*(struct roster_entry *const *)b)->backend->name);
}

static int compare_with_name(const void *name, const void *entry) {
    return strcmp(name, (*(struct roster_entry *const *)entry)->backend->name);
}

const struct roster_entry *roster_find(const struct roster *roster, const char *name) {
    struct roster_entry **found =
        bsearch(name, roster->by_name, roster->count, sizeof(struct roster_entry *), compare_with_name);
    return found ? *found : NULL;
}

static struct roster_entry make_entry(const struct roster *previous, const struct member *member,
                                      const struct pool_config *pool, struct tls_context *tls) {
    const struct roster_entry *old = previous ? roster_find(previous, member->config.name) : NULL;
    struct backend *backend = old ? backend_hold(old->backend) : backend_new(member->config.name);
    struct roster_entry entry = {
        .backend = backend,
        .endpoint = endpoint_for(old ? old->endpoint : NULL, backend, member, pool, tls),
        .weight = member->config.weight,
        .drain = member->config.drain,
        .problem = member->socket_count ? NULL : member->problem,
    };
    backend_release(backend);
    return entry;
}

struct roster *roster_new(const struct roster *previous, const struct member *members, size_t count,
                          const struct pool_config *pool, struct tls_context *tls) {
    struct roster *roster = memory_new(1, sizeof *roster + count * sizeof *roster->entries);
    struct ringway_member *placed = memory_new(count, sizeof *placed);
    roster->references = 1;
    roster->options = pool->placement;
    roster->rules = (struct admission_rules){
        .bound = pool->bound,
        .max_inflight = pool->max_inflight,
        .failover = pool->failover,
        .ramps = pool->ramp_ms > 0,
        .judges_outliers = pool->outliers.enabled,
    };
    roster->count = count;
    roster->by_name = memory_new(count, sizeof(struct roster_entry *));
    for (size_t i = 0; i < count; i++) {
        roster->entries[i] = make_entry(previous, &members[i], pool, tls);
        roster->by_name[i] = &roster->entries[i];
        placed[i] =
            (struct ringway_member){members[i].config.name, members[i].config.weight, members[i].config.id};
    }
    qsort(roster->by_name, count, sizeof(struct roster_entry *), compare_entries);
    roster->fingerprint = config_fingerprint(pool, placed, count);
    /* The members are valid, so only memory can run out. */
    roster->placement = memory_check(
        ringway_placement_rebuild(previous ? previous->placement : NULL, &pool->placement, placed, count));
    free(placed);
    return roster;
}

struct roster *roster_hold(struct roster *roster) {
    refcount_raise(&roster->references);
    return roster;
}

void roster_release(struct roster *roster) {
    if (!roster || !refcount_lower(&roster->references))
        return;
    for (size_t i = 0; i < roster->count; i++)
        endpoint_release(roster->entries[i].endpoint);
    ringway_placement_free(roster->placement);
    free(roster->by_name);
    free(roster);
}
