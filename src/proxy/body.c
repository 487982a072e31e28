/* A small body lies in a block. A large one has a mapping of its own, which grows without a copy, and whose
 * pages go straight back to the system. */
#include "proxy/body.h"

#include <malloc.h>
#include <sys/mman.h>

#include "base/block.h"
#include "base/deadline.h"

enum {
    UNCOUNTED_MAX = 4 * KIB, /* No more than a head takes. It always passes, and writes no shared word. */
    SMALL_MAX = 64 * KIB,
    RESERVED_FOR_SMALL = 8, /* One part in this many of the budget. */
    /* A declared length is believed once this part of it has come. */
    BELIEVED_FROM = 8,
    SPARE_MAX = 512 * KIB,
    BURST = 8 * MIB,
    TRIM_MS = 3000,
};

static atomic_uint_least64_t budget_limit, budget_used;

static _Thread_local struct {
    char *spare; /* A mapping that is kept for the next body, to save its page faults. */
    size_t spare_capacity;
    size_t used, peak; /* Of the budget, by this thread. The peak is since the last trim. */
    struct deadline trim;
} self;

/* ---- The budget ---- */

void body_budget_set(uint64_t bytes) {
    budget_limit = bytes;
}

uint64_t body_budget_used(void) {
    return budget_used;
}

static size_t cost_of(size_t capacity) {
    return capacity > UNCOUNTED_MAX ? capacity : 0;
}

static uint64_t limit_for(uint64_t capacity) {
    uint64_t limit = budget_limit;
    return capacity > SMALL_MAX ? limit - limit / RESERVED_FOR_SMALL : limit;
}

bool body_budget_admits(uint64_t length) {
    return length <= UNCOUNTED_MAX || budget_used + length <= limit_for(length);
}

static void drop_spare(void) {
    if (self.spare)
        munmap(self.spare, self.spare_capacity);
    self.spare = NULL;
}

/* After a burst the heap is full of free blocks, of which glibc would return only the topmost. */
static void trim(struct deadline *deadline) {
    drop_spare();
    if (self.peak < 2 * self.used + BURST)
        return;
    self.peak = self.used;
    block_free_spares();
    malloc_trim(0);
}

static void refund(size_t cost) {
    if (!cost)
        return;
    budget_used -= cost;
    self.used -= cost;
    self.trim.on_expiry = trim;
    if (!deadline_is_set(&self.trim))
        deadline_set(&self.trim, TRIM_MS);
}

static bool charge(size_t cost, uint64_t limit) {
    if (!cost)
        return true;
    uint64_t used = budget_used;
    do {
        if (used + cost > limit)
            return false;
    } while (!atomic_compare_exchange_weak(&budget_used, &used, used + cost));
    self.used += cost;
    self.peak = LARGER(self.peak, self.used);
    return true;
}

/* ---- Memory ---- */

static size_t next_capacity(const struct request_body *body, size_t needed) {
    size_t wanted = LARGER(needed, 2 * body->capacity);
    if (!body->forgotten && body->expected >= needed && body->expected <= (uint64_t)needed * BELIEVED_FROM)
        wanted = (size_t)body->expected;
    if (wanted <= SMALL_MAX)
        return block_size(wanted);
    bool takes_spare = self.spare && body->capacity <= SMALL_MAX && wanted <= self.spare_capacity;
    return takes_spare ? self.spare_capacity : (wanted + SMALL_MAX - 1) / SMALL_MAX * SMALL_MAX;
}

/* NULL if the system has no memory for it. */
static char *take_memory(size_t capacity) {
    if (capacity <= SMALL_MAX)
        return block_take(capacity);
    char *memory = self.spare;
    if (memory && capacity == self.spare_capacity)
        self.spare = NULL;
    else
        memory = mmap(NULL, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

static bool resize(struct request_body *body, size_t capacity) {
    bool is_mapped = body->capacity > SMALL_MAX;
    char *memory =
        is_mapped ? mremap(body->memory, body->capacity, capacity, MREMAP_MAYMOVE) : take_memory(capacity);
    if (!memory || memory == MAP_FAILED)
        return false;
    if (body->memory && !is_mapped) {
        memcpy(memory, body->memory, body->held);
        block_give(body->memory, body->capacity);
    }
    body->memory = memory;
    body->capacity = capacity;
    return true;
}

static bool hold(struct request_body *body, struct slice data, bool may_overdraw) {
    if (!data.length)
        return true;
    if (body->held + data.length > body->capacity) {
        size_t capacity = next_capacity(body, body->held + data.length);
        size_t cost = cost_of(capacity) - cost_of(body->capacity);
        if (!charge(cost, may_overdraw ? UINT64_MAX : limit_for(capacity)))
            return false;
        if (!resize(body, capacity)) {
            refund(cost);
            return false;
        }
    }
    put_slice(body->memory + body->held, data);
    body->held += data.length;
    body->length += data.length;
    return true;
}

bool body_hold(struct request_body *body, struct slice data) {
    return hold(body, data, false);
}

void body_hold_anyway(struct request_body *body, struct slice data) {
    if (!hold(body, data, true))
        memory_check(NULL);
}

void body_drop(struct request_body *body) {
    if (!body->memory)
        return;
    if (body->capacity <= SMALL_MAX) {
        block_give(body->memory, body->capacity);
    } else if (body->capacity > SPARE_MAX) {
        munmap(body->memory, body->capacity);
    } else {
        drop_spare();
        self.spare = body->memory;
        self.spare_capacity = body->capacity;
    }
    refund(cost_of(body->capacity));
    body->memory = NULL;
    body->capacity = body->held = 0;
}

void body_pass(struct request_body *body, size_t length) {
    body_drop(body);
    body->forgotten = true;
    body->length += length;
}

void body_end(struct request_body *body, struct fields trailers) {
    body->ended = true;
    if (trailers.count)
        body->trailers = head_clone(&(struct head){.fields = trailers});
}

void body_free(struct request_body *body) {
    body_drop(body);
    head_free(body->trailers);
}
