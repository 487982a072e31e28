/* What holds for every algorithm and any members, tried on seeded random pools. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "placement/arcs.h"
#include "suite.h"

enum {
    NAME_COUNT = 400,
    POOL_MAX = 12,
    TRIALS = 40, /* The algorithms take turns. */
    KEYS = 500,
};

struct pool {
    struct ringway_options options;
    struct ringway_member members[NAME_COUNT];
    size_t count;
};

static char names[NAME_COUNT][32];
static unsigned short seed[3] = {1, 2, 3};

static size_t below(size_t limit) {
    return (size_t)(erand48(seed) * (double)limit);
}

static double random_weight(const struct pool *pool) {
    bool whole = pool->options.algorithm == RINGWAY_NGINX || pool->options.algorithm == RINGWAY_HAPROXY;
    return whole ? (double)(1 + below(4)) : (double)(1 + below(40)) / 10;
}

static size_t index_of(const struct pool *pool, const char *name) {
    for (size_t i = 0; i < pool->count; i++)
        if (pool->members[i].name == name)
            return i;
    return RINGWAY_NONE;
}

/* A name always has the same address and id, so tests compare names as pointers. */
static const char *join(struct pool *pool) {
    size_t pick;
    do
        pick = below(NAME_COUNT);
    while (index_of(pool, names[pick]) != RINGWAY_NONE);
    snprintf(names[pick], sizeof names[pick], "node-%zu:80", pick);
    pool->members[pool->count++] =
        (struct ringway_member){names[pick], random_weight(pool), (uint32_t)pick + 1};
    return names[pick];
}

static struct pool random_pool(size_t trial, size_t count) {
    struct pool pool = {.options = {.algorithm = trial % 4, .vnodes = 1 + (uint32_t)below(300)}};
    while (pool.count < count)
        join(&pool);
    return pool;
}

/* Makes one member join, leave or change weight, shuffles the list, and returns that member's name. */
static const char *change(struct pool *pool) {
    struct ringway_member *member = &pool->members[below(pool->count)];
    const char *name = member->name;
    size_t kind = below(pool->count > 1 ? 3 : 2);
    if (kind == 0)
        name = join(pool);
    else if (kind == 1)
        member->weight = random_weight(pool);
    else
        *member = pool->members[--pool->count];

    for (size_t i = 1; i < pool->count; i++) {
        struct ringway_member *other = &pool->members[below(i + 1)], held = *other;
        *other = pool->members[i];
        pool->members[i] = held;
    }
    return name;
}

static struct ringway_placement *build(const struct pool *pool) {
    struct ringway_placement *placement = ringway_placement_new(&pool->options, pool->members, pool->count);
    ck_assert_ptr_nonnull(placement);
    return placement;
}

/* The key's choices by name, less one, and then NULL. */
static void order_without(const struct pool *pool, const struct ringway_placement *placement, uint32_t key,
                          const char *left_out, const char **order) {
    size_t choices[NAME_COUNT];
    size_t count = ringway_order(placement, &key, sizeof key, choices, NAME_COUNT);
    for (size_t i = 0; i < count; i++)
        if (pool->members[choices[i]].name != left_out)
            *order++ = pool->members[choices[i]].name;
    *order = NULL;
}

START_TEST(a_change_leaves_the_order_of_the_others_alone) {
    for (size_t trial = 0; trial < TRIALS; trial++) {
        struct pool before = random_pool(trial, 1 + below(POOL_MAX)), after = before;
        const char *changed = change(&after);
        struct ringway_placement *old = build(&before), *new = build(&after);
        for (uint32_t key = 0; key < KEYS; key++) {
            const char *old_order[POOL_MAX + 2] = {0}, *new_order[POOL_MAX + 2] = {0};
            order_without(&before, old, key, changed, old_order);
            order_without(&after, new, key, changed, new_order);
            ck_assert_mem_eq(old_order, new_order, sizeof old_order);
        }
        ringway_placement_free(old);
        ringway_placement_free(new);
    }
}
END_TEST

/* For a lap and one point more. */
static void expect_same_points(const struct ringway_placement *placement,
                               const struct ringway_placement *fresh) {
    struct cursor cursor = cursor_at(placement, 0);
    for (size_t i = 0; i <= fresh->circle.count; i++) {
        uint64_t point = cursor_peek(&cursor);
        if (point != fresh->circle.points[i % fresh->circle.count])
            ck_abort_msg("point %zu differs", i);
        cursor_pass(&cursor, point);
    }
}

/* With so few members out, the shares are derived, and not measured as they are here. */
static void expect_measured_shares(const struct ringway_placement *placement) {
    bool serving[NAME_COUNT];
    double shares[NAME_COUNT], measured[NAME_COUNT] = {0};
    for (size_t i = 0; i < placement->count; i++)
        serving[i] = i == 0 || below(30);
    struct arcs arcs;
    ringway_arcs_start(&arcs, placement, serving);
    while (arcs.end < 1) {
        double start = arcs.end;
        ringway_arcs_next(&arcs);
        measured[arcs.member] += arcs.end - start;
    }
    ringway_shares(placement, serving, shares);
    ck_assert_mem_eq(shares, measured, placement->count * sizeof *shares);
}

/* Frees `previous`, and returns its successor. */
static struct ringway_placement *rebuild_and_compare(struct ringway_placement *previous,
                                                     const struct pool *pool) {
    struct ringway_placement *fresh = build(pool);
    struct ringway_placement *next =
        ringway_placement_rebuild(previous, &pool->options, pool->members, pool->count);
    ringway_placement_free(previous);
    if (pool->options.algorithm != RINGWAY_RENDEZVOUS) {
        expect_same_points(next, fresh);
        expect_measured_shares(next);
    }

    for (uint32_t key = 0; key < KEYS; key++) {
        size_t choices[3] = {0}, fresh_choices[3] = {0};
        ringway_order(next, &key, sizeof key, choices, 3);
        ringway_order(fresh, &key, sizeof key, fresh_choices, 3);
        if (memcmp(choices, fresh_choices, sizeof choices) != 0)
            ck_abort_msg("the choices of key %u differ", key);
    }
    bool serving[NAME_COUNT];
    double shares[NAME_COUNT], fresh_shares[NAME_COUNT];
    for (size_t i = 0; i < pool->count; i++)
        serving[i] = below(3);
    ringway_shares(next, serving, shares);
    ringway_shares(fresh, serving, fresh_shares);
    ck_assert_mem_eq(shares, fresh_shares, pool->count * sizeof *shares);
    ringway_placement_free(fresh);
    return next;
}

START_TEST(a_rebuild_equals_a_fresh_build) {
    struct ringway_placement *previous = NULL;
    for (size_t trial = 0; trial < TRIALS; trial++) {
        struct pool pool = random_pool(trial, 1 + below(POOL_MAX));
        for (size_t step = 0; step < 20; step++) {
            for (size_t changes = below(4); changes > 0; changes--)
                change(&pool);
            pool.options.hashed_ids ^= step == 8;
            pool.options.vnodes += step == 10;
            pool.options.algorithm ^= step == 15 && pool.options.algorithm >= RINGWAY_NGINX;
            pool.members[0].id += step == 5 ? NAME_COUNT : 0;
            previous = rebuild_and_compare(previous, &pool);
        }
    }
    ringway_placement_free(previous);
}
END_TEST

START_TEST(a_large_circle_is_shared_until_it_has_changed_much) {
    for (size_t trial = 0; trial < 2; trial++) {
        struct pool pool = {.options = {.algorithm = trial ? RINGWAY_NGINX : RINGWAY_RING, .vnodes = 240}};
        while (pool.count < NAME_COUNT * 7 / 8)
            join(&pool);
        struct ringway_placement *placement = build(&pool);
        size_t shared = 0, steps = 20;
        for (size_t step = 0; step < steps; step++) {
            for (size_t changes = step ? below(11) : 0; changes > 0; changes--)
                change(&pool);
            placement = rebuild_and_compare(placement, &pool);
            shared += placement->base != NULL;
        }
        ck_assert_uint_gt(shared, steps / 2);
        ck_assert_uint_lt(shared, steps);
        ringway_placement_free(placement);
    }
}
END_TEST

struct questions {
    bool serving[NAME_COUNT], asked[NAME_COUNT];
};

static bool answer_once(size_t member, void *context) {
    struct questions *questions = context;
    if (questions->asked[member])
        ck_abort_msg("asked twice about member %zu", member);
    questions->asked[member] = true;
    return questions->serving[member];
}

START_TEST(find_gives_the_first_accepted_choice) {
    for (size_t trial = 0; trial < TRIALS; trial++) {
        struct pool pool = random_pool(trial, trial < 4 ? NAME_COUNT : 1 + below(POOL_MAX));
        struct ringway_placement *placement = build(&pool);
        for (uint32_t key = 0; key < KEYS; key++) {
            struct questions questions = {0};
            for (size_t left = below(5); left > 0; left--)
                questions.serving[below(pool.count)] = true;

            size_t choices[NAME_COUNT], first = 0;
            ck_assert_uint_eq(ringway_order(placement, &key, sizeof key, choices, NAME_COUNT), pool.count);
            ck_assert_uint_eq(ringway_owner(placement, &key, sizeof key), choices[0]);
            while (first < pool.count && !questions.serving[choices[first]])
                first++;
            ck_assert_uint_eq(ringway_find(placement, &key, sizeof key, answer_once, &questions),
                              first < pool.count ? choices[first] : RINGWAY_NONE);
        }
        ringway_placement_free(placement);
    }
}
END_TEST

static bool is_marked(size_t member, void *marks) {
    return ((const bool *)marks)[member];
}

START_TEST(shares_are_what_keys_do) {
    const size_t samples = 40000;
    for (size_t trial = 0; trial < TRIALS; trial++) {
        struct pool pool = random_pool(trial, 1 + below(POOL_MAX));
        pool.options.vnodes = 1 + (uint32_t)below(4);
        struct ringway_placement *placement = build(&pool);
        bool serving[POOL_MAX] = {true};
        double shares[POOL_MAX], seen[POOL_MAX] = {0}, total = 0;
        for (size_t i = 1; i < pool.count; i++)
            serving[i] = below(3);
        ringway_shares(placement, serving, shares);
        for (size_t i = 0; i < samples; i++) {
            long key = jrand48(seed);
            seen[ringway_find(placement, &key, sizeof key, is_marked, serving)]++;
        }
        for (size_t i = 0; i < pool.count; i++) {
            ck_assert_double_eq_tol(shares[i], seen[i] / (double)samples, 0.01);
            total += shares[i];
        }
        ck_assert_double_eq_tol(total, 1, 1e-9);
        ringway_placement_free(placement);
    }
}
END_TEST

START_TEST(derived_shares_hold_at_the_ends_of_the_circle) {
    for (size_t trial = 0; trial < 300; trial++) {
        struct pool pool = random_pool(RINGWAY_RING, 60);
        pool.options.vnodes = 1;
        struct ringway_placement *placement = build(&pool);
        expect_measured_shares(placement);
        ringway_placement_free(placement);
    }
}
END_TEST

/* The busiest member's share over the mean, in a default ring on the subnet 10.0.N. */
static double imbalance(size_t count, size_t subnet) {
    struct pool pool = {.count = count};
    for (size_t i = 0; i < count; i++) {
        snprintf(names[i], sizeof names[i], "10.0.%zu.%zu:80", subnet, i + 1);
        pool.members[i] = (struct ringway_member){.name = names[i], .weight = 1};
    }
    struct ringway_placement *placement = build(&pool);
    double shares[NAME_COUNT], most = 0;
    ringway_shares(placement, NULL, shares);
    for (size_t i = 0; i < count; i++)
        most = fmax(most, shares[i]);
    ringway_placement_free(placement);
    return most * (double)count;
}

START_TEST(the_default_ring_is_even) {
    for (size_t subnet = 0; subnet < 10; subnet++) {
        ck_assert_double_le(imbalance(10, subnet), 1.07);
        ck_assert_double_le(imbalance(100, subnet), 1.10);
    }
}
END_TEST

RUN_TESTS("placement properties", a_change_leaves_the_order_of_the_others_alone,
          a_rebuild_equals_a_fresh_build, a_large_circle_is_shared_until_it_has_changed_much,
          find_gives_the_first_accepted_choice, shares_are_what_keys_do,
          derived_shares_hold_at_the_ends_of_the_circle, the_default_ring_is_even)
