/* Stands in for libuv's clock and randomness, so that a test moves the time and every run is the same. */
#pragma once

#include <string.h>
#include <uv.h>

#include "base/deadline.h"

static uint64_t now_us = 1000000000;

uint64_t uv_hrtime(void) {
    return now_us * 1000;
}

int uv_random(uv_loop_t *loop, uv_random_t *req, void *buf, size_t buflen, unsigned flags, uv_random_cb cb) {
    memset(buf, 1, buflen);
    return 0;
}

static inline void pass_time_us(uint64_t us) {
    now_us += us;
    clock_forget();
}

static inline void pass_time(uint64_t ms) {
    pass_time_us(ms * 1000);
}
