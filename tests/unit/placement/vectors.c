/* Answers that must never change. */
#include <ringway/load.h>

#include <stdio.h>
#include <string.h>

#include "placement/internal.h"
#include "suite.h"

static uint64_t point(enum ringway_algorithm algorithm, const char *name, size_t which) {
    struct entry entry = {.name = name, .name_length = (uint32_t)strlen(name), .id = 1, .point_count = 2};
    uint64_t points[2];
    ringway_scheme_points(&(struct ringway_options){.algorithm = algorithm}, &entry, points);
    return points[which] >> (algorithm == RINGWAY_RING ? RANK_BITS : 32);
}

START_TEST(positions) {
    ck_assert_uint_eq(point(RINGWAY_RING, "a", 0), 119424369502258);
    ck_assert_uint_eq(point(RINGWAY_RING, "a", 1), 22591072987297);
    ck_assert_uint_eq(ringway_scheme_key(&(struct ringway_options){0}, "user-1", 6) >> RANK_BITS,
                      136846612960312);
    ck_assert_uint_eq(point(RINGWAY_NGINX, "127.0.0.1:7777", 0), 842782624);
    ck_assert_uint_eq(point(RINGWAY_NGINX, "127.0.0.1:7777", 1), 66278312);
    ck_assert_uint_eq(point(RINGWAY_HAPROXY, "a", 0), 1237450891);
    ck_assert_uint_eq(point(RINGWAY_HAPROXY, "a", 1), 2761370759);
}
END_TEST

START_TEST(a_key_on_a_point_belongs_to_it) {
    struct ringway_member members[] = {{"a", 1, 0}, {"b", 1, 0}, {"c", 1, 0}};
    struct ringway_placement *ring = ringway_placement_new(&(struct ringway_options){0}, members, 3);
    for (size_t member = 0; member < 3; member++)
        for (int i = 0; i < RINGWAY_DEFAULT_VNODES; i++) {
            char key[16];
            int length = snprintf(key, sizeof key, "%s#%d", members[member].name, i);
            ck_assert_uint_eq(ringway_owner(ring, key, (size_t)length), member);
        }
    ringway_placement_free(ring);
}
END_TEST

START_TEST(equal_points_are_ordered_by_name) {
    /* nginx drops the prefix, so these two have the same points. */
    struct ringway_member members[] = {{"unix:a", 1, 0}, {"a", 1, 0}};
    struct ringway_options options = {.algorithm = RINGWAY_NGINX};
    struct ringway_placement *ring = ringway_placement_new(&options, members, 2);
    for (uint32_t key = 0; key < 1000; key++)
        ck_assert_uint_eq(ringway_owner(ring, &key, sizeof key), 1);
    ringway_placement_free(ring);
}
END_TEST

START_TEST(point_counts) {
    ck_assert_uint_eq(ringway_points(&(struct ringway_options){0}, 1), 2048);
    ck_assert_uint_eq(ringway_points(&(struct ringway_options){0}, 1e-9), 1);
    ck_assert_uint_eq(ringway_points(&(struct ringway_options){.vnodes = 5}, 0.5), 3);
    ck_assert_uint_eq(ringway_points(&(struct ringway_options){.algorithm = RINGWAY_RENDEZVOUS}, 2), 0);
    ck_assert_uint_eq(ringway_points(&(struct ringway_options){.algorithm = RINGWAY_NGINX}, 2), 320);
    ck_assert_uint_eq(ringway_points(&(struct ringway_options){.algorithm = RINGWAY_HAPROXY}, 2), 32);
}
END_TEST

START_TEST(automatic_ids_step_over_taken_ones) {
    struct ringway_member members[] = {{.id = 0}, {.id = 1}, {.id = 0}, {.id = 900}, {.id = 0}};
    ck_assert(ringway_assign_ids(members, 5));
    const uint32_t expected[] = {2, 1, 4, 900, 6};
    for (size_t i = 0; i < 5; i++)
        ck_assert_uint_eq(members[i].id, expected[i]);
}
END_TEST

START_TEST(capacities) {
    struct ringway_bound bound = {.factor = 1.25, .floor = 16};
    ck_assert_uint_eq(ringway_capacity(&bound, 19, 1, 10), 16);
    ck_assert_uint_eq(ringway_capacity(&bound, 199, 1, 10), 25);
    ck_assert_uint_eq(ringway_capacity(&bound, 200, 1, 10), 26);
    ck_assert_uint_eq(ringway_capacity(&bound, 199, 2, 10), 50);
    ck_assert_uint_eq(ringway_capacity(&bound, UINT64_MAX, 1, 10), UINT32_MAX);
    ck_assert_uint_eq(ringway_capacity(&bound, 5, 1, 0), UINT32_MAX);
    ck_assert_uint_eq(ringway_capacity(&(struct ringway_bound){1.1, 1}, 49, 1, 1), 55);
    ck_assert_uint_eq(ringway_capacity(&(struct ringway_bound){0, 16}, 5, 1, 10), UINT32_MAX);
}
END_TEST

RUN_TESTS("placement vectors", positions, a_key_on_a_point_belongs_to_it, equal_points_are_ordered_by_name,
          point_counts, automatic_ids_step_over_taken_ones, capacities)
