/* Replicas compare fingerprints, so these bytes are the same on every machine and in every release. */
#include <endian.h>
#include <xxhash.h>

#include "config/config.h"

static uint64_t add_text(uint64_t hash, struct slice text) {
    return XXH3_64bits_withSeed(text.data, text.length, hash);
}

static uint64_t add_number(uint64_t hash, uint64_t number) {
    number = htole64(number);
    return XXH3_64bits_withSeed(&number, sizeof number, hash);
}

static uint64_t add_key(uint64_t hash, const struct key_source *key) {
    hash = add_number(hash, key->parts.count);
    for (size_t i = 0; i < key->parts.count; i++) {
        const struct key_part *part = &key->parts.items[i];
        hash = add_number(add_text(add_number(hash, part->kind), part->name), part->number);
    }
    return hash;
}

static uint64_t hash_member(const struct ringway_member *member) {
    uint64_t weight_bits;
    memcpy(&weight_bits, &member->weight, sizeof weight_bits);
    return add_number(add_number(add_text(0, slice_of(member->name)), weight_bits), member->id);
}

uint64_t config_fingerprint(const struct pool_config *pool, const struct ringway_member *members,
                            size_t count) {
    uint64_t hash = add_text(0, slice_of(config_algorithm_name(pool->algorithm)));
    if (pool->placement.algorithm == RINGWAY_RING)
        hash = add_number(hash, pool->placement.vnodes);
    if (pool->placement.hashed_ids)
        hash = add_text(hash, SLICE("hashed_ids"));
    for (size_t i = 0; i < pool->keys.count; i++)
        hash = add_key(hash, &pool->keys.items[i]);

    uint64_t sum_in_any_order = 0;
    for (size_t i = 0; i < count; i++)
        sum_in_any_order += hash_member(&members[i]);
    return add_number(hash, sum_in_any_order);
}

uint64_t backup_fingerprint(const struct member_config *member) {
    return member->backup ? add_text(add_text(0, SLICE("backup")), slice_of(member->name)) : 0;
}
