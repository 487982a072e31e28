/* State that each thread keeps for itself, and that any thread may add up. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

/* The workers are threads 0 to thread_count - 2, and the control thread is the last. Set at the start. */
extern unsigned thread_count;
extern _Thread_local unsigned thread_index;

/* Only one thread writes each counter, so adding needs no locked instruction. */
typedef atomic_uint_least64_t counter;

static inline uint64_t counter_read(const counter *count) {
    return atomic_load_explicit(count, memory_order_relaxed);
}

static inline void counter_set(counter *count, uint64_t value) {
    atomic_store_explicit(count, value, memory_order_relaxed);
}

static inline void counter_add(counter *count, int64_t amount) {
    counter_set(count, counter_read(count) + (uint64_t)amount);
}

/* Adds up one counter over an array with an element for each thread. */
#define COUNTER_SUM(array, member) counter_sum(&(array)[0].member, sizeof((array)[0]))
#define COUNTER_MAX(array, member) counter_max(&(array)[0].member, sizeof((array)[0]))

uint64_t counter_sum(const counter *first, uint64_t stride);
uint64_t counter_max(const counter *first, uint64_t stride);
