/* Nothing here samples. Two circles are laid over each other, two rendezvous pools have a formula, and under
 * unrelated hashes a key's old backend says nothing about its new one. */
#include "cli/moves.h"

#include <math.h>

#include "base/memory.h"
#include "cli/modulo.h"
#include "placement/arcs.h"

#define SMALLEST_FLOW 0.99999e-4 /* Of what moves. Keeps the list short however many backends there are. */
#define ROUNDING_NOISE 1e-12

static int compare_names(const void *left, const void *right) {
    const struct party *a = left, *b = right;
    return strcmp(a->name, b->name);
}

static void join_parties(struct moves *moves) {
    size_t listed = 0, count = 0;
    struct party *parties = memory_new(moves->sides[OLD].count + moves->sides[NEW].count, sizeof *parties);
    for (enum side side = OLD; side < SIDES; side++)
        for (size_t i = 0; i < moves->sides[side].count; i++) {
            parties[listed] =
                (struct party){moves->sides[side].members[i].name, .member = {RINGWAY_NONE, RINGWAY_NONE}};
            parties[listed++].member[side] = i;
        }
    qsort(parties, listed, sizeof *parties, compare_names);

    for (size_t i = 0; i < listed; i++) {
        enum side side = parties[i].member[OLD] == RINGWAY_NONE ? NEW : OLD;
        size_t member = parties[i].member[side];
        if (count == 0 || compare_names(&parties[count - 1], &parties[i]) != 0)
            parties[count++] = parties[i];
        parties[count - 1].member[side] = member;
        moves->party_of[side][member] = (uint32_t)count - 1;
    }
    moves->parties = parties;
    moves->party_count = count;
}

void moves_open(struct moves *moves, const struct pool_config *old, const struct pool_config *new) {
    const struct pool_config *pools[SIDES] = {old, new};
    *moves = (struct moves){.flows = memory_new(1, sizeof *moves->flows), .flow_capacity = 1};
    for (enum side side = OLD; side < SIDES; side++) {
        if (pools[side])
            preview_open(&moves->sides[side], pools[side]);
        moves->party_of[side] = memory_new(moves->sides[side].count, sizeof(uint32_t));
    }
    join_parties(moves);
}

void moves_close(struct moves *moves) {
    for (enum side side = OLD; side < SIDES; side++) {
        preview_close(&moves->sides[side]);
        free(moves->party_of[side]);
    }
    free(moves->parties);
    free(moves->flows);
}

bool moves_comparable(const struct moves *moves) {
    return moves->sides[OLD].count && moves->sides[NEW].count;
}

double party_moved(const struct party *party, enum side side) {
    double moved = party->share[side] - party->kept;
    return moved > ROUNDING_NOISE ? moved : 0;
}

static double total_moved(const struct moves *moves) {
    double total = 0;
    for (size_t i = 0; i < moves->party_count; i++)
        total += party_moved(&moves->parties[i], OLD);
    return total;
}

static int compare_ends(const void *left, const void *right) {
    const struct flow *a = left, *b = right;
    return a->from != b->from ? (int)a->from - (int)b->from : (int)a->to - (int)b->to;
}

static int compare_sizes(const void *left, const void *right) {
    const struct flow *a = left, *b = right;
    return a->share != b->share ? (a->share < b->share) - (a->share > b->share) : compare_ends(a, b);
}

/* Leaves one flow for each pair of parties. */
static void merge_flows(struct moves *moves) {
    struct flow *flows = moves->flows;
    size_t count = 0;
    qsort(flows, moves->flow_count, sizeof *flows, compare_ends);
    for (size_t i = 0; i < moves->flow_count; i++)
        if (count && compare_ends(&flows[count - 1], &flows[i]) == 0)
            flows[count - 1].share += flows[i].share;
        else
            flows[count++] = flows[i];
    moves->flow_count = count;
}

static void add_flow(struct moves *moves, struct flow flow) {
    if (moves->flow_count == moves->flow_capacity) {
        merge_flows(moves);
        moves->flow_capacity = 3 * moves->flow_count;
        moves->flows = memory_resize(moves->flows, moves->flow_capacity, sizeof flow);
    }
    moves->flows[moves->flow_count++] = flow;
}

static void tally(struct moves *moves, size_t old_member, size_t new_member, double amount) {
    struct flow flow = {moves->party_of[OLD][old_member], moves->party_of[NEW][new_member], amount};
    if (flow.from == flow.to)
        moves->parties[flow.from].kept += amount;
    else if (amount > 0)
        add_flow(moves, flow);
}

void moves_count_key(struct moves *moves, struct slice value) {
    size_t owners[SIDES] = {0};
    struct slice keys[SIDES];
    for (enum side side = OLD; side < SIDES; side++) {
        keys[side] = preview_key(&moves->sides[side], value);
        if (keys[side].length == 0)
            return;
    }
    for (enum side side = OLD; side < SIDES; side++)
        if (moves->sides[side].count) {
            owners[side] = ringway_owner(moves->sides[side].placement, keys[side].data, keys[side].length);
            moves->parties[moves->party_of[side][owners[side]]].share[side]++;
        }
    if (moves_comparable(moves))
        tally(moves, owners[OLD], owners[NEW], 1);
    moves->key_count++;
}

static void overlay_circles(struct moves *moves) {
    struct arcs old, new;
    ringway_arcs_start(&old, moves->sides[OLD].placement, NULL);
    ringway_arcs_start(&new, moves->sides[NEW].placement, NULL);
    double start = 0;
    while (start < 1) {
        if (old.end <= start)
            ringway_arcs_next(&old);
        if (new.end <= start)
            ringway_arcs_next(&new);
        double end = fmin(old.end, new.end);
        tally(moves, old.member, new.member, end - start);
        start = end;
    }
}

/* Adds the flows that a formula gives, once every party's `kept` is known. The formula is the share of keys
 * that go from one party to another, as a multiple of the first's old share times the second's new one. */
static void add_flows_by(struct moves *moves, double (*formula)(const struct party *, const struct party *)) {
    double smallest = fmax(total_moved(moves) * SMALLEST_FLOW, ROUNDING_NOISE);
    for (uint32_t from = 0; from < moves->party_count; from++) {
        const struct party *a = &moves->parties[from];
        if (party_moved(a, OLD) < smallest)
            continue;
        for (uint32_t to = 0; to < moves->party_count; to++) {
            const struct party *b = &moves->parties[to];
            double share = a->share[OLD] * b->share[NEW] * formula(a, b);
            if (from != to && share >= smallest)
                add_flow(moves, (struct flow){from, to, share});
        }
    }
}

static double unrelated(const struct party *from, const struct party *to) {
    return 1;
}

static void multiply_shares(struct moves *moves) {
    for (size_t i = 0; i < moves->party_count; i++)
        moves->parties[i].kept = moves->parties[i].share[OLD] * moves->parties[i].share[NEW];
    add_flows_by(moves, unrelated);
}

struct growth {
    double ratio; /* Of the new share to the old. */
    struct party *party;
};

static int compare_ratios(const void *left, const void *right) {
    const struct growth *a = left, *b = right;
    return (a->ratio > b->ratio) - (a->ratio < b->ratio);
}

static double rise_in_level(const struct party *from, const struct party *to) {
    return to->level - from->level;
}

/* Rendezvous is a race of exponential clocks, run twice with the same draws. With S(t) the sum over all
 * parties of max(t x old share, new share), a party of ratio r keeps its new share over S(r). Keys move only
 * to a higher ratio, in proportion to the integral of 1 / S^2 between the two. S is linear from one ratio to
 * the next, and `level` is that integral so far. */
static void solve_rendezvous(struct moves *moves) {
    struct growth *order = memory_new(moves->party_count, sizeof *order);
    for (size_t i = 0; i < moves->party_count; i++) {
        struct party *party = &moves->parties[i];
        order[i] =
            (struct growth){party->share[OLD] > 0 ? party->share[NEW] / party->share[OLD] : INFINITY, party};
    }
    qsort(order, moves->party_count, sizeof *order, compare_ratios);

    double slope = 0, offset = 1, last_ratio = 0, last_sum = 1, level = 0;
    for (size_t i = 0; i < moves->party_count; i++) {
        struct party *party = order[i].party;
        double ratio = order[i].ratio;
        if (isinf(ratio)) {
            party->level = level + 1 / (slope * last_sum);
            continue;
        }
        double sum = slope * ratio + offset;
        party->level = level += (ratio - last_ratio) / (last_sum * sum);
        party->kept = party->share[NEW] / sum;
        slope += party->share[OLD];
        offset -= party->share[NEW];
        last_ratio = ratio;
        last_sum = sum;
    }
    free(order);
    add_flows_by(moves, rise_in_level);
}

static void find_shares(struct moves *moves, enum side side) {
    size_t count = moves->sides[side].count;
    if (count == 0)
        return;
    double *shares = memory_new(count, sizeof *shares);
    ringway_shares(moves->sides[side].placement, NULL, shares);
    for (size_t i = 0; i < count; i++)
        moves->parties[moves->party_of[side][i]].share[side] = shares[i];
    free(shares);
}

void moves_compute(struct moves *moves, bool same_keys) {
    find_shares(moves, OLD);
    find_shares(moves, NEW);
    if (!moves_comparable(moves))
        return;
    const struct ringway_options *old = &moves->sides[OLD].pool->placement;
    const struct ringway_options *new = &moves->sides[NEW].pool->placement;
    if (!same_keys || old->algorithm != new->algorithm)
        multiply_shares(moves);
    else if (old->algorithm == RINGWAY_RENDEZVOUS)
        solve_rendezvous(moves);
    else
        overlay_circles(moves);
}

void moves_finish(struct moves *moves, bool same_keys) {
    double whole = moves->key_count ? (double)moves->key_count : 1;
    for (size_t i = 0; i < moves->party_count; i++) {
        struct party *party = &moves->parties[i];
        party->share[OLD] /= whole;
        party->share[NEW] /= whole;
        party->kept /= whole;
        if (party->share[OLD] - party->share[NEW] > ROUNDING_NOISE)
            moves->least += party->share[OLD] - party->share[NEW];
    }
    if (!moves_comparable(moves))
        return;
    moves->moved = total_moved(moves);
    moves->modulo = modulo_moved(moves, same_keys);

    merge_flows(moves);
    size_t listed = 0;
    for (size_t i = 0; i < moves->flow_count; i++) {
        moves->flows[i].share /= whole;
        if (moves->flows[i].share >= moves->moved * SMALLEST_FLOW)
            moves->flows[listed++] = moves->flows[i];
    }
    moves->flow_count = listed;
    qsort(moves->flows, listed, sizeof *moves->flows, compare_sizes);
}
