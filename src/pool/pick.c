#include "pool/pick.h"

/* Which backends may be chosen. A later tier is used only if the earlier ones have none for the request. */
enum tier {
    TIER_IN_SERVICE,
    TIER_WARMING, /* Fit, though its ramp has not reached the key. */
    TIER_EJECTED,
    TIER_DOWN,
};

/* How busy they may be. */
enum load_rule { ANY_LOAD, WITHIN_BOUND, WITHIN_CAP };

struct search {
    struct pool *pool;
    const struct roster *roster;
    const struct demand *demand;
    enum tier tier;
    enum load_rule rule;
    bool takes_suspects;
    uint64_t pool_load; /* Added up at most once, when it is needed. */
    bool has_pool_load;
};

/* ---- Load ---- */

static uint32_t inflight_of(const struct roster_entry *entry) {
    return entry->backend->inflight;
}

static uint32_t capacity_of(struct search *search, const struct roster_entry *entry) {
    const struct admission_rules *rules = &search->roster->rules;
    if (!search->has_pool_load)
        search->pool_load = COUNTER_SUM(search->pool->slots, inflight);
    search->has_pool_load = true;
    double share = entry->backend->load_share;
    uint32_t bound = ringway_capacity(&rules->bound, search->pool_load, share, share > 0);
    return SMALLER(bound, rules->max_inflight);
}

uint32_t pick_capacity(struct pool *pool, const struct roster *roster, const struct roster_entry *entry) {
    return capacity_of(&(struct search){.pool = pool, .roster = roster}, entry);
}

static uint32_t limit_of(struct search *search, const struct roster_entry *entry) {
    const struct admission_rules *rules = &search->roster->rules;
    if (search->rule == WITHIN_CAP || rules->bound.factor == 0)
        return rules->max_inflight;
    /* Below the floor, other threads' counts need not be read. */
    uint32_t floor = SMALLER(rules->bound.floor, rules->max_inflight);
    return inflight_of(entry) < floor ? floor : capacity_of(search, entry);
}

/* ---- Who may be chosen ---- */

/* A key that has just failed there would show nothing new. */
static bool wants_sample(const struct search *search, const struct roster_entry *entry) {
    const struct backend *backend = entry->backend;
    const struct demand *demand = search->demand;
    return backend->standing != STANDING_GOOD && backend->samples > 0 && !demand->tried_count &&
           !demand->is_preview && (demand->is_safe || !backend->samples_must_be_safe) &&
           !(backend->evidence.failed & bucket_of(demand->hash)) &&
           inflight_of(entry) < search->roster->rules.max_inflight;
}

static bool is_in_tier(const struct search *search, const struct roster_entry *entry) {
    const struct backend *backend = entry->backend;
    if (entry->problem)
        return false;
    switch (search->tier) {
    case TIER_IN_SERVICE:
        return backend_serves(backend, search->demand->hash % RAMP_END) ||
               (search->rule == ANY_LOAD && backend->standing == STANDING_ON_TRIAL &&
                wants_sample(search, entry));
    case TIER_WARMING:
        return backend_is_fit(backend);
    case TIER_EJECTED:
        return backend->healthy && !backend->draining;
    default:
        return !backend->draining;
    }
}

static bool has_tried(const struct demand *demand, const struct backend *backend) {
    for (size_t i = 0; i < demand->tried_count; i++)
        if (demand->tried[i] == backend->id)
            return true;
    return demand->is_rescue && backend->frozen;
}

static bool accepts(size_t member, void *context) {
    struct search *search = context;
    const struct roster_entry *entry = &search->roster->entries[member];
    if (!is_in_tier(search, entry) || has_tried(search->demand, entry->backend))
        return false;
    if (!search->takes_suspects && entry->backend->standing == STANDING_SUSPECT)
        return search->rule == ANY_LOAD && wants_sample(search, entry);
    return search->rule == ANY_LOAD || inflight_of(entry) < limit_of(search, entry);
}

/* ---- Searching ---- */

/* The search starts after the last choice, so that ties go round. */
static size_t find_least_loaded(struct search *search) {
    const struct roster *roster = search->roster;
    size_t best = RINGWAY_NONE, start = pool_slot(search->pool)->next_keyless;
    double best_load = 0;
    for (size_t step = 0; step < roster->count && (best == RINGWAY_NONE || best_load > 0); step++) {
        size_t member = (start + step) % roster->count;
        const struct roster_entry *entry = &roster->entries[member];
        double load = wants_sample(search, entry) ? 0 : inflight_of(entry) / entry->weight;
        if ((best == RINGWAY_NONE || load < best_load) && accepts(member, search)) {
            best = member;
            best_load = load;
        }
    }
    return best;
}

static const struct roster_entry *find(struct search *search, enum load_rule rule, bool takes_suspects) {
    const struct roster *roster = search->roster;
    struct slice key = search->demand->key;
    search->rule = rule;
    search->takes_suspects = takes_suspects;
    size_t member = key.length ? ringway_find(roster->placement, key.data, key.length, accepts, search)
                               : find_least_loaded(search);
    return member == RINGWAY_NONE ? NULL : &roster->entries[member];
}

/* A suspect keeps its own keys. Any other request goes to one only if there is no other backend. */
static const struct roster_entry *find_first(struct search *search) {
    bool goes_by_key = search->demand->key.length && !search->demand->tried_count;
    const struct roster_entry *first = find(search, ANY_LOAD, goes_by_key);
    return first || goes_by_key ? first : find(search, ANY_LOAD, true);
}

static struct pick pick_within_load(struct search *search, const struct roster_entry *first) {
    uint32_t cap = search->roster->rules.max_inflight;
    struct pick pick = {.entry = first, .last_resort = search->tier == TIER_DOWN};
    bool is_on_trial = search->tier == TIER_IN_SERVICE && backend_is_ejected(first->backend);
    if (is_on_trial || wants_sample(search, first))
        return (struct pick){.entry = first, .limit = cap, .is_sample = true};
    search->rule = WITHIN_BOUND;
    pick.limit = limit_of(search, first);
    if (inflight_of(first) < pick.limit)
        return pick;

    pick.entry = find(search, WITHIN_BOUND, false);
    if (!pick.entry)
        pick.entry = find(search, WITHIN_CAP, false);
    if (!pick.entry && inflight_of(first) < cap)
        pick.entry = first;
    if (!pick.entry)
        return (struct pick){.refusal = "every backend is at max_inflight"};
    pick.limit = limit_of(search, pick.entry);
    pick.spilled = pick.entry != first && search->demand->key.length;
    return pick;
}

static struct pick pick_owner(const struct search *search) {
    const struct roster *roster = search->roster;
    size_t owner = ringway_owner(roster->placement, search->demand->key.data, search->demand->key.length);
    const struct roster_entry *entry = owner == RINGWAY_NONE ? NULL : &roster->entries[owner];
    if (!entry || !backend_serves(entry->backend, 0) || entry->problem)
        return (struct pick){.refusal = "the key's owner is not in service"};
    if (inflight_of(entry) >= roster->rules.max_inflight)
        return (struct pick){.refusal = "the key's owner is at max_inflight"};
    return (struct pick){.entry = entry, .limit = roster->rules.max_inflight};
}

struct pick pick_backend(struct pool *pool, const struct roster *roster, const struct demand *demand) {
    struct search search = {.pool = pool, .roster = roster, .demand = demand};
    if (!roster->rules.failover)
        return pick_owner(&search);
    const struct roster_entry *home = demand->signed_in ? roster_find(roster, demand->signed_in->name) : NULL;
    if (home && backend_is_fit(home->backend) && !has_tried(demand, home->backend) &&
        inflight_of(home) < roster->rules.max_inflight)
        return (struct pick){.entry = home, .limit = roster->rules.max_inflight};

    /* If the healthy ones have all failed the request, one that is known to be down is no better. */
    bool any_healthy = roster->healthy_count > 0;
    enum tier last = demand->is_rescue ? TIER_WARMING : any_healthy ? TIER_EJECTED : TIER_DOWN;
    for (search.tier = TIER_IN_SERVICE; search.tier <= last; search.tier++) {
        bool is_empty = !any_healthy && search.tier != TIER_DOWN && (search.tier || !roster->rules.ramps);
        const struct roster_entry *first = is_empty ? NULL : find_first(&search);
        if (first)
            return pick_within_load(&search, first);
    }
    return (struct pick){.refusal = "no backend is in service"};
}
