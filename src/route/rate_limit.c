/* The generic cell rate algorithm: each request moves its key's clock on by one interval, and a key may run
 * ahead of real time by its burst. */
#include "route/rate_limit.h"

#include <pthread.h>
#include <stdalign.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/path.h"
#include "base/random.h"
#include "route/values.h"

enum { SETS = 1 << 16, WAYS = 8, LOCKS = 256 };

struct entry {
    uint64_t key;
    uint64_t rested_ns;  /* When it has its whole burst again. */
    uint64_t allowed_ns; /* When its next request may pass. */
};

/* Its pages take memory only once they are used. */
static struct entry table[SETS][WAYS];

static struct stripe {
    alignas(CACHE_LINE) pthread_mutex_t lock;
    uint64_t latest_ns; /* Workers read the clock at different moments, and time must not go back. */
} stripes[LOCKS] = {[0 ... LOCKS - 1] = {.lock = PTHREAD_MUTEX_INITIALIZER}};

/* Keeps clients from choosing which set their keys fall into. */
static uint64_t secret;

static void make_secret(void) {
    random_secret(&secret, sizeof secret);
}

static void read_path(struct request_view *view, unsigned reading) {
    const struct regex *regex = view->captured_by;
    view_read_path(view, reading);
    if (regex)
        view_capture(view, regex);
}

/* A key may be a segment of the path, and some backends read "/rooms/7%2Fa" as room 7. So every doubtful
 * separator counts as one here. If the path also has a dot segment, it is refused as ambiguous. */
static const struct key_source *read_key(struct buffer *bytes, struct request_view *view,
                                         const struct rate_limit_config *limit) {
    struct slice path = head_path(view->facts.head);
    unsigned reading = path_is_plain(path) ? 0 : path_doubts(path) & READS_EVERY_SEPARATOR;
    if (reading && path_has_dot_segment(path))
        view_note_obstacle(view, OBSTACLE_AMBIGUOUS);
    if (reading)
        read_path(view, reading);
    const struct key_source *source = value_read_first(bytes, view, &limit->keys, FOR_LIMIT);
    if (reading)
        read_path(view, 0);
    return source;
}

uint64_t rate_limit_key(const struct rate_limit_config *limit, struct request_view *view) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_secret);
    struct buffer bytes = {0};
    const struct key_source *source = limit->keys.count ? read_key(&bytes, view, limit) : NULL;
    if (!source)
        value_read(&bytes, view, &(struct value_source){.kind = FROM_BINARY_CLIENT_IP}, FOR_LIMIT);
    /* Seeded by source, so that sending an address in a field cannot use up that address's limit. */
    uint64_t seed = secret + limit->identity + (source ? (uint64_t)(source - limit->keys.items) + 1 : 0);
    uint64_t key = XXH3_64bits_withSeed(buffer_bytes(&bytes).data, buffer_length(&bytes), seed);
    buffer_clear(&bytes);
    return key | (uint64_t)1 << 63;
}

static struct stripe *lock_stripe(uint64_t key, uint64_t *now_ns) {
    struct stripe *stripe = &stripes[key % LOCKS];
    pthread_mutex_lock(&stripe->lock);
    *now_ns = stripe->latest_ns = LARGER(stripe->latest_ns, *now_ns);
    return stripe;
}

/* From 0 for a key that has its whole burst to 1 for one that is at its limit. */
static double burst_used(const struct entry *entry, uint64_t now_ns) {
    if (entry->rested_ns <= now_ns)
        return 0;
    return (double)(entry->rested_ns - now_ns) / (double)(entry->rested_ns - entry->allowed_ns);
}

/* The key's entry, or else the one to evict: that which is furthest from its limit. A key that is over its
 * limit is never evicted, so this is NULL if all in the set are. */
static struct entry *find_entry(uint64_t key, uint64_t now_ns) {
    struct entry *set = table[key % SETS], *spare = NULL;
    for (struct entry *entry = set; entry < set + WAYS; entry++) {
        if (entry->key == key)
            return entry;
        if (entry->allowed_ns <= now_ns && (!spare || burst_used(entry, now_ns) < burst_used(spare, now_ns)))
            spare = entry;
    }
    return spare;
}

static uint64_t wait_of(const struct entry *entry, uint64_t now_ns) {
    return entry && entry->allowed_ns > now_ns ? entry->allowed_ns - now_ns : 0;
}

uint64_t rate_limit_pass(const struct rate_limit_config *limit, uint64_t key, uint64_t now_ns) {
    struct stripe *stripe = lock_stripe(key, &now_ns);
    struct entry *entry = find_entry(key, now_ns);
    uint64_t wait_ns = wait_of(entry, now_ns);
    if (entry && !wait_ns) {
        uint64_t rested_ns =
            LARGER(entry->key == key ? entry->rested_ns : 0, now_ns) + limit->rate.interval_ns;
        uint64_t lead_ns = (limit->burst - 1) * limit->rate.interval_ns;
        *entry = (struct entry){key, rested_ns, rested_ns - SMALLER(rested_ns, lead_ns)};
    }
    pthread_mutex_unlock(&stripe->lock);
    return wait_ns;
}

uint64_t rate_limit_wait(uint64_t key, uint64_t now_ns) {
    struct stripe *stripe = lock_stripe(key, &now_ns);
    uint64_t wait_ns = wait_of(find_entry(key, now_ns), now_ns);
    pthread_mutex_unlock(&stripe->lock);
    return wait_ns;
}
