/* A backend that is a cache. Arguments: keys (they run from 0), cache_keys (how many it keeps), hit_us,
 * miss_us, slots (how many requests it works on at once, while the others wait), and slowdown (how many times
 * as long the first backend takes). */
#include <err.h>

#include "backend.h"
#include "base/memory.h"
#include "common.h"

struct cache {
    struct list *entries; /* By key, and linked into `recent` while cached. */
    struct list recent;   /* The least recently used first. */
    uint64_t key_count, room;
    struct list waiting;
    uint64_t inflight, slots;
    struct lane *lanes; /* For a hit and a miss. */
};

/* All the requests in a lane take equally long, so they end in the order in which they began. */
static struct lane {
    struct list requests;
    uint64_t delay_ns;
} lanes[4];

static size_t lane_count;

static struct lane *add_lanes(uint64_t slowdown) {
    struct lane *pair = &lanes[lane_count];
    lane_count += 2;
    pair[0].delay_ns = argument_number("hit_us") * NS_PER_US * slowdown;
    pair[1].delay_ns = argument_number("miss_us") * NS_PER_US * slowdown;
    list_init(&pair[0].requests);
    list_init(&pair[1].requests);
    return pair;
}

struct cache *cache_new(void) {
    struct cache *cache = memory_new(1, sizeof *cache);
    cache->lanes =
        lane_count == COUNT_OF(lanes) ? &lanes[2] : add_lanes(lane_count ? 1 : argument_number("slowdown"));
    cache->key_count = argument_number("keys");
    cache->room = argument_number("cache_keys");
    cache->slots = argument_number("slots");
    cache->entries = memory_new(cache->key_count, sizeof *cache->entries);
    list_init(&cache->recent);
    list_init(&cache->waiting);
    return cache;
}

/* Returns whether the key was cached. It is from now on. */
static bool cache_touch(struct cache *cache, uint64_t key) {
    if (key >= cache->key_count)
        errx(1, "a request has a key that is out of range");
    struct list *entry = &cache->entries[key];
    bool hit = list_is_linked(entry);
    if (hit)
        list_remove(entry);
    else if (cache->room)
        cache->room--;
    else
        list_pop(&cache->recent);
    list_append(&cache->recent, entry);
    return hit;
}

static void begin_work(struct connection *connection) {
    bool hit = cache_touch(connection->backend->cache, connection->key);
    connection->backend->counters->misses += !hit;
    struct lane *lane = &connection->backend->cache->lanes[!hit];
    connection->due_ns = clock_ns() + lane->delay_ns;
    list_append(&lane->requests, &connection->queue);
}

void cache_take(struct connection *connection) {
    struct cache *cache = connection->backend->cache;
    struct counters *counters = connection->backend->counters;
    cache->inflight++;
    counters->peak_inflight = LARGER(counters->peak_inflight, cache->inflight);
    if (cache->inflight <= cache->slots)
        begin_work(connection);
    else
        list_append(&cache->waiting, &connection->queue);
}

static uint64_t lane_due_ns(const struct lane *lane) {
    if (list_is_empty(&lane->requests))
        return UINT64_MAX;
    return CONTAINER_OF(lane->requests.next, struct connection, queue)->due_ns;
}

static void lane_answer(struct lane *lane, uint64_t now_ns) {
    while (lane_due_ns(lane) <= now_ns) {
        struct connection *connection = CONTAINER_OF(list_pop(&lane->requests), struct connection, queue);
        struct cache *cache = connection->backend->cache;
        connection_answer(connection);
        cache->inflight--;
        struct list *next = list_pop(&cache->waiting);
        if (next)
            begin_work(CONTAINER_OF(next, struct connection, queue));
    }
}

uint64_t caches_answer(void) {
    uint64_t now_ns = clock_ns(), due_ns = UINT64_MAX;
    for (size_t i = 0; i < lane_count; i++)
        lane_answer(&lanes[i], now_ns);
    for (size_t i = 0; i < lane_count; i++)
        due_ns = SMALLER(due_ns, lane_due_ns(&lanes[i]));
    return due_ns;
}
