#include "base/counter.h"

unsigned thread_count = 1;
_Thread_local unsigned thread_index;

uint64_t counter_sum(const counter *first, uint64_t stride) {
    uint64_t sum = 0;
    for (unsigned i = 0; i < thread_count; i++)
        sum += counter_read(first + i * stride / sizeof *first);
    return sum;
}

uint64_t counter_max(const counter *first, uint64_t stride) {
    uint64_t most = 0;
    for (unsigned i = 0; i < thread_count; i++) {
        uint64_t value = counter_read(first + i * stride / sizeof *first);
        most = value > most ? value : most;
    }
    return most;
}
