#include "pool/pick.h"

#include "base/random.h"

/* Which backends may be chosen. A later circle is used only if an earlier one is empty. */
enum circle { IN_SERVICE, HEALTHY, NOT_DRAINING, CIRCLES };
/* How busy they may be. */
enum load_rule { ANY_LOAD, WITHIN_BOUND, WITHIN_CAP };

struct search {
    const struct pick_request *request;
    enum circle circle;
    enum load_rule rule;
    bool includes_tried;
    unsigned ramp_position;
    uint64_t pool_inflight; /* Added up at most once, when it is needed. */
    bool has_pool_inflight;
};

static uint32_t inflight_of(const struct roster_entry *entry) {
    return atomic_load_explicit(&entry->backend->inflight, memory_order_relaxed);
}

static uint32_t capacity_of(struct search *search, const struct roster_entry *entry) {
    const struct pick_request *request = search->request;
    if (!search->has_pool_inflight)
        search->pool_inflight = COUNTER_SUM(request->pool->slots, inflight);
    search->has_pool_inflight = true;
    uint32_t bound = ringway_capacity(&request->config->bound, search->pool_inflight, entry->weight,
                                      request->roster->serving_weight);
    return SMALLER(bound, request->config->max_inflight);
}

uint32_t pick_capacity(const struct pick_request *request, const struct roster_entry *entry) {
    return capacity_of(&(struct search){.request = request}, entry);
}

static uint32_t limit_of(struct search *search, const struct roster_entry *entry) {
    const struct pool_config *config = search->request->config;
    if (search->rule == WITHIN_CAP || config->bound.factor == 0)
        return config->max_inflight;
    /* Below the floor, other threads' counts need not be read. */
    uint32_t floor = SMALLER(config->bound.floor, config->max_inflight);
    return inflight_of(entry) < floor ? floor : capacity_of(search, entry);
}

static bool is_in_circle(const struct search *search, const struct roster_entry *entry) {
    const struct backend *backend = entry->backend;
    if (search->circle == IN_SERVICE)
        return backend_serves(backend, search->ramp_position) && !entry->problem;
    return !backend->draining && !entry->problem && (search->circle == NOT_DRAINING || backend->healthy);
}

static bool accepts(size_t member, void *context) {
    struct search *search = context;
    const struct pick_request *request = search->request;
    const struct roster_entry *entry = &request->roster->entries[member];
    if (!is_in_circle(search, entry))
        return false;
    for (size_t i = 0; i < request->tried_count && !search->includes_tried; i++)
        if (request->tried[i] == entry->backend->id)
            return false;
    return search->rule == ANY_LOAD || inflight_of(entry) < limit_of(search, entry);
}

/* The search starts after the last choice, so that ties go round. */
static size_t find_least_loaded(struct search *search) {
    const struct roster *roster = search->request->roster;
    size_t best = RINGWAY_NONE, start = pool_slot(search->request->pool)->next_keyless;
    double best_load = 0;
    for (size_t step = 0; step < roster->count && (best == RINGWAY_NONE || best_load > 0); step++) {
        size_t member = (start + step) % roster->count;
        double load = inflight_of(&roster->entries[member]) / roster->entries[member].weight;
        if ((best == RINGWAY_NONE || load < best_load) && accepts(member, search)) {
            best = member;
            best_load = load;
        }
    }
    return best;
}

static const struct roster_entry *find(struct search *search, enum load_rule rule) {
    const struct roster *roster = search->request->roster;
    struct slice key = search->request->key;
    search->rule = rule;
    size_t member = key.length ? ringway_find(roster->placement, key.data, key.length, accepts, search)
                               : find_least_loaded(search);
    return member == RINGWAY_NONE ? NULL : &roster->entries[member];
}

static struct pick pick_owner(const struct pick_request *request) {
    size_t owner = ringway_owner(request->roster->placement, request->key.data, request->key.length);
    const struct roster_entry *entry = owner == RINGWAY_NONE ? NULL : &request->roster->entries[owner];
    if (!entry || !backend_serves(entry->backend, 0) || entry->problem)
        return (struct pick){.refusal = "the key's owner is not in service"};
    if (inflight_of(entry) >= request->config->max_inflight)
        return (struct pick){.refusal = "the key's owner is at max_inflight"};
    return (struct pick){.entry = entry, .limit = request->config->max_inflight};
}

/* `first` is the first choice in the search's circle. */
static struct pick pick_within_load(struct search *search, const struct roster_entry *first) {
    struct pick pick = {.entry = first, .last_resort = search->circle == NOT_DRAINING};
    search->rule = WITHIN_BOUND;
    pick.limit = limit_of(search, first);
    if (inflight_of(first) < pick.limit)
        return pick;

    pick.entry = find(search, WITHIN_BOUND);
    if (!pick.entry)
        pick.entry = find(search, WITHIN_CAP);
    if (!pick.entry)
        return (struct pick){.refusal = "every backend is at max_inflight"};
    pick.limit = limit_of(search, pick.entry);
    pick.spilled = pick.entry != first && search->request->key.length;
    return pick;
}

struct pick pick_preview(const struct pick_request *request) {
    if (!request->config->failover)
        return pick_owner(request);
    struct search search = {.request = request,
                            .circle = request->roster->serving_weight > 0 ? IN_SERVICE : HEALTHY};
    if (request->config->ramp_ms)
        search.ramp_position = request->key.length
                                   ? ringway_ramp_position(request->key.data, request->key.length)
                                   : (uint16_t)random_number();

    if (request->signed_in && !request->tried_count && is_in_circle(&search, request->signed_in))
        return (struct pick){.entry = request->signed_in, .limit = UINT32_MAX};
    for (; search.circle < CIRCLES; search.circle++) {
        search.includes_tried = false;
        const struct roster_entry *first = find(&search, ANY_LOAD);
        if (first)
            return pick_within_load(&search, first);
        /* If those in service have all failed the request, one that is known to be down is no better. */
        search.includes_tried = true;
        if (request->tried_count && search.circle == HEALTHY && find(&search, ANY_LOAD))
            break;
    }
    return (struct pick){.refusal = "no backend is in service"};
}

static bool raise_below(atomic_uint *count, uint32_t limit) {
    unsigned seen = atomic_load_explicit(count, memory_order_relaxed);
    while (seen < limit)
        if (atomic_compare_exchange_weak_explicit(count, &seen, seen + 1, memory_order_relaxed,
                                                  memory_order_relaxed))
            return true;
    return false;
}

struct pick pick_backend(const struct pick_request *request) {
    struct pick pick;
    do
        pick = pick_preview(request);
    while (pick.entry && !raise_below(&pick.entry->backend->inflight, pick.limit));
    if (!pick.entry)
        return pick;

    struct pool_slot *slot = pool_slot(request->pool);
    counter_add(&slot->inflight, 1);
    counter_add(&pick.entry->backend->counters[thread_index].requests, 1);
    if (!request->key.length)
        slot->next_keyless = (size_t)(pick.entry - request->roster->entries) + 1;
    return pick;
}

void pick_release(struct pool *pool, struct backend *backend) {
    atomic_fetch_sub_explicit(&backend->inflight, 1, memory_order_relaxed);
    counter_add(&pool_slot(pool)->inflight, -1);
}
