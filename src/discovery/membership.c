#include "discovery/membership.h"

#include "base/log.h"
#include "base/memory.h"
#include "discovery/hosts.h"
#include "discovery/source.h"

enum {
    COALESCE_MS = 20,
    LOOKUP_PATIENCE_MS = 500, /* How long a new list waits for its new hostnames, which would be down. */
};

struct members {
    struct member *items;
    size_t count, capacity;
};

struct membership {
    uv_loop_t *loop;
    void (*on_change)(void *context);
    void *context;
    const struct pool_config *pool;
    struct dns *dns;
    struct hosts *hosts;
    struct source *source; /* NULL if the pool has none. */
    struct deadline next_update;
    uint64_t patient_until_ms;

    /* These three change together. */
    struct members list;
    bool is_settled, is_known;
};

static struct member *members_add(struct members *list, const struct member_config *config) {
    if (list->count == list->capacity) {
        list->capacity = LARGER(2 * list->capacity, 1);
        list->items = memory_resize(list->items, list->capacity, sizeof *list->items);
    }
    struct member *member = &list->items[list->count++];
    *member = (struct member){.config = *config};
    return member;
}

static bool member_equals(const struct member *a, const struct member *b) {
    bool equal = member_config_equals(&a->config, &b->config) && strcmp(a->hostname, b->hostname) == 0 &&
                 a->problem == b->problem && a->socket_count == b->socket_count;
    for (size_t i = 0; equal && i < a->socket_count; i++)
        equal = socket_address_equals(&a->sockets[i], &b->sockets[i]);
    return equal;
}

static bool members_equal(const struct members *a, const struct members *b) {
    bool equal = a->count == b->count;
    for (size_t i = 0; equal && i < a->count; i++)
        equal = member_equals(&a->items[i], &b->items[i]);
    return equal;
}

static struct member *add_named_host(struct members *list, const struct member_config *config) {
    struct member *member = members_add(list, config);
    struct slice host = address_host(&config->address);
    if (slice_end(host)[-1] == '.')
        host.length--;
    put_slice(member->hostname, slice_first(host, sizeof member->hostname - 1));
    return member;
}

static void add_socket(struct member *member, enum family family, const struct ip *ip) {
    member->sockets[member->socket_count++] = socket_from_ip(family, ip, member->config.address.port);
}

static void add_each_address(struct members *list, const struct member_config *config,
                             const struct host_addresses *found) {
    enum family family = found->families[FAMILY_V4].count ? FAMILY_V4 : FAMILY_V6;
    /* One member past the limit is enough to have the list refused. */
    for (size_t i = 0; i < found->families[family].count && list->count <= RINGWAY_MAX_MEMBERS; i++) {
        struct member *member = add_named_host(list, config);
        add_socket(member, family, &found->families[family].items[i]);
        address_from_socket(&member->config.address, &member->sockets[0]);
        memcpy(member->config.name, member->config.address.text, sizeof member->config.name);
    }
}

/* Adds the members that one backend of the config or the source stands for. */
static void add_backend(struct membership *membership, struct members *list,
                        const struct member_config *config, bool is_absolute) {
    if (config->address.kind != ADDRESS_HOSTNAME) {
        struct member *member = members_add(list, config);
        member->sockets[member->socket_count++] = config->address.socket;
        return;
    }
    const struct host_addresses *found =
        hosts_use(membership->hosts, address_host(&config->address), is_absolute);
    if (found->families[FAMILY_V4].count <= 1 && found->families[FAMILY_V6].count <= 1) {
        struct member *member = add_named_host(list, config);
        for (enum family family = 0; family < FAMILY_COUNT; family++)
            if (found->families[family].count)
                add_socket(member, family, found->families[family].items);
        member->problem = member->socket_count ? NULL : found->problem;
    } else if (!membership->pool->failover) {
        add_named_host(list, config)->problem =
            "the hostname has several addresses, which failover = false does not allow";
    } else if (membership->pool->placement.algorithm == RINGWAY_HAPROXY) {
        add_named_host(list, config)->problem =
            "the hostname has several addresses, which algorithm = \"haproxy\" does not allow";
    } else {
        add_each_address(list, config, found);
    }
}

/* Orders indexes of members by name, and those of one name by their place in the list. */
static int compare_places(const void *left, const void *right, void *items) {
    size_t a = *(const size_t *)left;
    size_t b = *(const size_t *)right;
    const struct member *members = items;
    int order = strcmp(members[a].config.name, members[b].config.name);
    return order ? order : (a > b) - (a < b);
}

/* Keeps the first member of each name: the static ones in their order, then the others by name. */
static struct members arrange(const struct members *all, size_t static_count) {
    size_t *by_name = memory_new(all->count, sizeof *by_name);
    bool *is_repeat = memory_new(all->count, sizeof *is_repeat);
    for (size_t i = 0; i < all->count; i++)
        by_name[i] = i;
    qsort_r(by_name, all->count, sizeof *by_name, compare_places, all->items);
    for (size_t i = 1; i < all->count; i++)
        is_repeat[by_name[i]] =
            strcmp(all->items[by_name[i - 1]].config.name, all->items[by_name[i]].config.name) == 0;

    struct members list = {.items = memory_resize(NULL, all->count, sizeof *list.items)};
    for (size_t i = 0; i < static_count; i++)
        if (!is_repeat[i])
            list.items[list.count++] = all->items[i];
    for (size_t i = 0; i < all->count; i++)
        if (by_name[i] >= static_count && !is_repeat[by_name[i]])
            list.items[list.count++] = all->items[by_name[i]];
    free(by_name);
    free(is_repeat);
    return list;
}

/* Also makes `hosts` follow just the hostnames that are in use. */
static struct members compose(struct membership *membership) {
    const struct pool_config *pool = membership->pool;
    const struct listing *listing = membership->source ? &membership->source->listing : &(struct listing){0};
    struct members all = {.capacity = pool->backends.count + listing->count};
    all.items = memory_resize(NULL, all.capacity, sizeof *all.items);
    for (size_t i = 0; i < pool->backends.count; i++)
        add_backend(membership, &all, &pool->backends.items[i], false);
    size_t static_count = all.count;
    for (size_t i = 0; i < listing->count; i++)
        add_backend(membership, &all, &listing->items[i], listing->hostnames_are_absolute);
    hosts_sweep(membership->hosts);
    struct members list = arrange(&all, static_count);
    free(all.items);
    return list;
}

/* Cuts `list` short where the placement is full. Returns NULL, or the limit that it passed. */
static const char *cut_to_fit(const struct pool_config *pool, struct members *list) {
    struct room room = ROOM_WHOLE;
    for (size_t i = 0; i < list->count; i++) {
        const char *limit = room_take(&room, pool, list->items[i].config.weight);
        if (limit) {
            list->count = i;
            return limit;
        }
    }
    return NULL;
}

static void replace_list(struct membership *membership, struct members list) {
    free(membership->list.items);
    membership->list = list;
}

/* Returns whether either flag changed. */
static bool update_flags(struct membership *membership) {
    const struct source *source = membership->source;
    bool is_settled = hosts_are_settled(membership->hosts) && (!source || source->is_settled);
    bool is_known = !source || source->has_data;
    bool changed = is_settled != membership->is_settled || is_known != membership->is_known;
    membership->is_settled = is_settled;
    membership->is_known = is_known;
    return changed;
}

static void on_update(struct deadline *deadline) {
    struct membership *membership = CONTAINER_OF(deadline, struct membership, next_update);
    bool was_waiting = !hosts_are_settled(membership->hosts);
    struct members list = compose(membership);
    if (!hosts_are_settled(membership->hosts)) {
        if (!was_waiting)
            membership->patient_until_ms = clock_now_ms() + LOOKUP_PATIENCE_MS;
        if (clock_now_ms() < membership->patient_until_ms) {
            deadline_set(deadline, COALESCE_MS);
            free(list.items);
            return;
        }
    }
    const char *limit = cut_to_fit(membership->pool, &list);
    if (limit)
        log_warning("pool %s: keeping its backends, since their hostnames now give more than %s",
                    membership->pool->name, limit);
    bool changed = !limit && !members_equal(&list, &membership->list);
    if (changed)
        replace_list(membership, list);
    else
        free(list.items);
    if (update_flags(membership) || changed)
        membership->on_change(membership->context);
}

static void schedule_update(void *context) {
    struct membership *membership = context;
    if (!deadline_is_set(&membership->next_update))
        deadline_set(&membership->next_update, COALESCE_MS);
}

struct membership *membership_new(uv_loop_t *loop, void (*on_change)(void *context), void *context) {
    struct membership *membership = memory_new(1, sizeof *membership);
    *membership = (struct membership){.loop = loop,
                                      .on_change = on_change,
                                      .context = context,
                                      .dns = dns_new(loop),
                                      .next_update.on_expiry = on_update};
    membership->hosts = hosts_new(membership->dns, schedule_update, membership);
    return membership;
}

void membership_configure(struct membership *membership, const struct config *config,
                          const struct pool_config *pool) {
    membership->pool = pool;
    dns_use_servers(membership->dns, config->resolvers.items, config->resolvers.count);
    if (pool->discovery.type == DISCOVERY_NONE) {
        source_free(membership->source);
        membership->source = NULL;
    } else {
        if (!membership->source)
            membership->source = source_new(membership->loop, membership->dns, schedule_update, membership);
        source_configure(membership->source, pool);
    }

    /* The last list was made for other settings, so there is none to fall back on. */
    struct members list = compose(membership);
    const char *limit = cut_to_fit(pool, &list);
    if (limit)
        log_error("pool %s: using only its first %zu backends, since it may have at most %s", pool->name,
                  list.count, limit);
    replace_list(membership, list);
    update_flags(membership);
}

void membership_close(struct membership *membership) {
    deadline_cancel(&membership->next_update);
    source_free(membership->source);
    hosts_free(membership->hosts);
    dns_free(membership->dns);
    free(membership->list.items);
    free(membership);
}

const struct member *membership_list(struct membership *membership, size_t *count) {
    *count = membership->list.count;
    return membership->list.items;
}

bool membership_is_settled(const struct membership *membership) {
    return membership->is_settled;
}

bool membership_is_known(const struct membership *membership) {
    return membership->is_known;
}

void membership_refresh(struct membership *membership) {
    hosts_refresh(membership->hosts);
}

struct discovery_status membership_status(const struct membership *membership) {
    if (!membership->source)
        return (struct discovery_status){.type = DISCOVERY_NONE, .state = "ok"};
    return source_status(membership->source);
}
