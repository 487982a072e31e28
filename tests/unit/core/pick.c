/* A pick on one worker, while another worker's load changes. */
#include "simulation.h"

static const struct roster_entry *pick_for_key(struct simulation *simulation) {
    struct demand demand = {.key = SLICE("/a"), .hash = key_hash(SLICE("/a"))};
    return pick_backend(simulation->pool, simulation->roster, &demand).entry;
}

START_TEST(a_key_spills_only_by_the_present_load_of_other_workers) {
    thread_count = 3;
    struct simulation simulation = simulation_start(4, "load_factor = 1.25\nload_floor = 2");
    counter *others = &simulation.pool->slots[1].load;
    const struct roster_entry *owner = pick_for_key(&simulation);
    owner->backend->inflight = 10;

    counter_set(others, 10);
    ck_assert_ptr_ne(pick_for_key(&simulation), owner);
    counter_set(others, 40);
    ck_assert_ptr_eq(pick_for_key(&simulation), owner);
    counter_set(others, 10);
    ck_assert_ptr_eq(pick_for_key(&simulation), owner); /* By the estimate, until the turn ends. */
    pass_time_us(1);
    ck_assert_ptr_ne(pick_for_key(&simulation), owner);
    simulation_end(&simulation);
}
END_TEST

RUN_TESTS("pick", a_key_spills_only_by_the_present_load_of_other_workers)
