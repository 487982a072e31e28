/* The budget is counted in requests to the pool. A debt is the count at which the failed retries are paid
 * for. */
#include "pool/retry_budget.h"

#include "base/deadline.h"

enum {
    PRICE = 10, /* Of a failed retry, so that there is one in ten requests. */
    CREDIT = 10 * PRICE,
    MS_PER_REQUEST = 100, /* Time pays too, so that a quiet pool can afford one a second. */
};

static uint64_t income(struct pool *pool) {
    return COUNTER_SUM(pool->slots, requests) + clock_now_ms() / MS_PER_REQUEST;
}

bool retry_budget_allows(struct pool *pool, enum retry_kind kind) {
    return pool->retry_debts[kind] < income(pool) + CREDIT;
}

/* Slow retries fail long after they were allowed, so the debt may pass the credit by what is in flight. */
void retry_budget_charge(struct pool *pool, enum retry_kind kind) {
    uint64_t now = income(pool), most = now + CREDIT + PRICE * COUNTER_SUM(pool->slots, inflight);
    uint64_t debt = pool->retry_debts[kind];
    while (!atomic_compare_exchange_weak(&pool->retry_debts[kind], &debt,
                                         SMALLER(LARGER(debt, now) + PRICE, most)))
        continue;
}
