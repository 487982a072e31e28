/* Each period of ten seconds has a Space-Saving summary: a key that is not in it replaces the lightest, and
 * inherits that one's weight as its possible error. Each sample weighs as many requests as it stands for. */
#include "pool/hot_keys.h"

#include <openssl/sha.h>
#include <xxhash.h>

#include "base/deadline.h"
#include "base/memory.h"
#include "base/random.h"

enum { PERIODS = 6, PERIOD_MS = 10000, TRACKED = 128, SAMPLES_PER_SECOND = 256, KEPT_MAX = 4 * KIB };

struct tracked_key {
    struct hot_key key; /* Has its length and text even if they are not to be shown. */
    bool is_shown;
    char *whole; /* A key that is longer than `key.text`, up to KEPT_MAX; or NULL. */
};

struct hot_key_period {
    uint64_t number, total;
    uint64_t hashes[TRACKED], weights[TRACKED], errors[TRACKED];
    struct tracked_key keys[TRACKED];
};

void hot_keys_init(struct hot_keys *keys) {
    pthread_mutex_init(&keys->lock, NULL);
    keys->periods = NULL;
}

static void start_period(struct hot_key_period *period, uint64_t number) {
    for (size_t i = 0; i < TRACKED; i++)
        free(period->keys[i].whole);
    *period = (struct hot_key_period){.number = number};
}

void hot_keys_clear(struct hot_keys *keys) {
    pthread_mutex_lock(&keys->lock);
    for (size_t i = 0; keys->periods && i < PERIODS; i++)
        start_period(&keys->periods[i], 0);
    free(keys->periods);
    keys->periods = NULL;
    pthread_mutex_unlock(&keys->lock);
}

uint64_t key_hash(struct slice key) {
    return XXH3_64bits(key.data, key.length);
}

static uint64_t salt[2];

static void draw_salt(void) {
    random_secret(salt, sizeof salt);
}

void key_digest(uint64_t hash, char digest[KEY_DIGEST_SIZE]) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, draw_salt);
    uint64_t salted[] = {salt[0], salt[1], hash}, result[SHA256_DIGEST_LENGTH / sizeof(uint64_t)];
    SHA256((const unsigned char *)salted, sizeof salted, (unsigned char *)result);
    *put_hex(digest, result[0], KEY_DIGEST_SIZE - 1) = '\0';
}

/* Aims at SAMPLES_PER_SECOND, with random gaps so that a pattern in the traffic cannot hide. */
static void plan_next_sample(struct hot_key_sampler *sampler) {
    uint64_t seconds = (clock_now_ms() - sampler->since_ms) / 1000;
    if (seconds || ++sampler->taken == SAMPLES_PER_SECOND) {
        sampler->stride = seconds ? sampler->stride >> SMALLER(seconds, 31) : sampler->stride * 2 + 1;
        sampler->since_ms = clock_now_ms();
        sampler->taken = 0;
    }
    sampler->skip = (uint32_t)(random_number() % (2 * (uint64_t)sampler->stride + 1));
    sampler->passed = 0;
}

static struct tracked_key *count_key(struct hot_key_period *period, uint64_t hash, uint64_t weight) {
    size_t at = 0, lightest = 0;
    for (; at < TRACKED && period->hashes[at] != hash; at++)
        lightest = period->weights[at] < period->weights[lightest] ? at : lightest;
    if (at == TRACKED) {
        at = lightest;
        period->hashes[at] = hash;
        /* One heavy sample is no evidence of a heavy key. */
        period->errors[at] = period->weights[at] + weight - 1;
    }
    period->weights[at] += weight;
    period->total += weight;
    return &period->keys[at];
}

static void keep_key(struct tracked_key *entry, uint64_t hash, struct slice key) {
    free(entry->whole);
    *entry = (struct tracked_key){.key = {.hash = hash, .length = key.length}};
    put_slice(entry->key.text, slice_first(key, HOT_KEY_TEXT_MAX));
    if (key.length > HOT_KEY_TEXT_MAX && key.length <= KEPT_MAX) {
        entry->whole = memory_new(key.length, 1);
        put_slice(entry->whole, key);
    }
}

void hot_keys_add(struct hot_keys *keys, struct hot_key_sampler *sampler, struct slice key, bool is_shown,
                  uint64_t owner_id) {
    if (pthread_mutex_trylock(&keys->lock) != 0)
        return;
    if (!keys->periods)
        keys->periods = memory_new(PERIODS, sizeof *keys->periods);
    uint64_t number = clock_now_ms() / PERIOD_MS, hash = key_hash(key);
    struct hot_key_period *period = &keys->periods[number % PERIODS];
    if (period->number != number)
        start_period(period, number);

    struct tracked_key *entry = count_key(period, hash, sampler->passed);
    if (entry->key.hash != hash)
        keep_key(entry, hash, key);
    entry->key.owner_id = owner_id;
    entry->is_shown = is_shown;
    pthread_mutex_unlock(&keys->lock);
    plan_next_sample(sampler);
}

static int heavier_first(const void *left, const void *right) {
    const struct hot_key *a = left, *b = right;
    return (a->share < b->share) - (a->share > b->share);
}

/* Adds a period's keys to `all`, and returns the new count. Each `share` is not yet divided by the total. */
static size_t merge_period(const struct hot_key_period *period, struct hot_key *all, size_t count) {
    for (size_t i = 0; i < TRACKED && period->weights[i]; i++) {
        size_t at = 0;
        while (at < count && all[at].hash != period->hashes[i])
            at++;
        double earlier = at < count ? all[at].share : 0;
        count += at == count;
        all[at] = period->keys[i].key;
        all[at].length = period->keys[i].is_shown ? all[at].length : 0;
        all[at].share = earlier + (double)(period->weights[i] - period->errors[i]);
    }
    return count;
}

size_t hot_keys_top(struct hot_keys *keys, struct hot_key *top, size_t limit) {
    struct hot_key *all = memory_new((size_t)PERIODS * TRACKED, sizeof *all);
    uint64_t now = clock_now_ms() / PERIOD_MS, total = 0;
    size_t count = 0;
    pthread_mutex_lock(&keys->lock);
    for (uint64_t number = now - SMALLER(now, PERIODS - 1); keys->periods && number <= now; number++) {
        const struct hot_key_period *period = &keys->periods[number % PERIODS];
        if (period->number == number) {
            total += period->total;
            count = merge_period(period, all, count);
        }
    }
    pthread_mutex_unlock(&keys->lock);

    qsort(all, count, sizeof *all, heavier_first);
    count = SMALLER(count, limit);
    for (size_t i = 0; i < count; i++) {
        top[i] = all[i];
        top[i].share /= (double)total;
    }
    free(all);
    return count;
}

bool hot_keys_recall(struct hot_keys *keys, uint64_t hash, struct buffer *out) {
    const struct tracked_key *found = NULL;
    pthread_mutex_lock(&keys->lock);
    for (size_t period = 0; keys->periods && period < PERIODS; period++)
        for (size_t i = 0; i < TRACKED; i++)
            if (keys->periods[period].hashes[i] == hash)
                found = &keys->periods[period].keys[i];
    bool is_kept = found && found->key.length <= KEPT_MAX;
    if (is_kept)
        buffer_append(out, (struct slice){found->whole ? found->whole : found->key.text, found->key.length});
    pthread_mutex_unlock(&keys->lock);
    return is_kept;
}
