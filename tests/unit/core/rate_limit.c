#include "route/rate_limit.h"

#include "suite.h"

static const uint64_t SECOND = 1000000000, START = 5000 * SECOND;

static uint64_t next_key(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return state >> 8 | (uint64_t)1 << 63;
}

START_TEST(a_burst_passes_and_then_the_rate) {
    const struct rate_limit_config limit = {.rate.interval_ns = SECOND / 10, .burst = 5};
    uint64_t key = next_key();
    unsigned passed = 0;
    for (uint64_t ms = 0; ms < 10000; ms++)
        passed += !rate_limit_pass(&limit, key, START + ms * 1000000);
    ck_assert_uint_eq(passed, 5 + 99);
    ck_assert_uint_eq(rate_limit_wait(key, START + 9999000000), 1000000);
    for (int i = 0; i < 6; i++)
        ck_assert_uint_eq(rate_limit_pass(&limit, key, START + 100 * SECOND), i < 5 ? 0 : SECOND / 10);
}
END_TEST

static void flood(uint32_t burst) {
    const struct rate_limit_config limit = {.rate.interval_ns = 60 * SECOND, .burst = burst};
    const struct rate_limit_config other = {.rate.interval_ns = SECOND, .burst = 3};
    const uint64_t now = START + 200 * SECOND;
    uint64_t limited[1000];
    for (size_t i = 0; i < COUNT_OF(limited); i++)
        for (limited[i] = next_key(); !rate_limit_pass(&other, limited[i], now);)
            ;
    uint64_t refused = 0;
    for (int i = 0; i < 3000000; i++)
        refused += rate_limit_pass(&limit, next_key(), now);
    ck_assert_uint_eq(refused, 0);
    for (size_t i = 0; i < COUNT_OF(limited); i++)
        ck_assert_uint_eq(rate_limit_pass(&other, limited[i], now), SECOND);
}

START_TEST(a_flood_of_keys_frees_no_limited_key_and_refuses_no_new_one) {
    flood(10);
    flood(1);
}
END_TEST

RUN_TESTS("rate limit", a_burst_passes_and_then_the_rate,
          a_flood_of_keys_frees_no_limited_key_and_refuses_no_new_one)
