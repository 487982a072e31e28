#include "pool/hot_keys.h"
#include "clock.h"
#include "suite.h"

/* 50,000 requests a second: `heavy` has three in ten, "warm" one, and the rest never repeat. */
static size_t send_traffic(struct hot_keys *keys, struct hot_key_sampler *sampler, int seconds,
                           struct slice heavy) {
    size_t samples = 0;
    for (int i = 0; i < seconds * 50000; i++) {
        pass_time_us(20);
        if (!hot_keys_want(sampler))
            continue;
        char digits[DECIMAL_MAX];
        struct slice key = i % 10 < 3    ? heavy
                           : i % 10 == 3 ? SLICE("warm")
                                         : slice_between(digits, put_decimal(digits, now_us));
        hot_keys_add(keys, sampler, key, true, 1);
        samples++;
    }
    return samples;
}

START_TEST(few_samples_find_the_heavy_keys_of_the_last_minute) {
    struct hot_keys keys;
    struct hot_key_sampler sampler = {0};
    struct hot_key top[3];
    hot_keys_init(&keys);
    send_traffic(&keys, &sampler, 30, SLICE("old"));
    ck_assert_uint_lt(send_traffic(&keys, &sampler, 65, SLICE("new")), 65 * 600);

    ck_assert_uint_eq(hot_keys_top(&keys, top, 3), 3);
    ck_assert(slice_equals((struct slice){top[0].text, top[0].length}, SLICE("new")));
    ck_assert_double_eq_tol(top[0].share, 0.3, 0.02);
    ck_assert_double_eq_tol(top[1].share, 0.1, 0.02);
    ck_assert_double_lt(top[2].share, 0.005);

    pass_time(61000);
    ck_assert_uint_eq(hot_keys_top(&keys, top, 3), 0);
    hot_keys_clear(&keys);
}

RUN_TESTS("hot keys", few_samples_find_the_heavy_keys_of_the_last_minute)
