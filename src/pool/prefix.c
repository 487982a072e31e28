/* Chooses an LLM server for a prompt: the one where its first token should come soonest, with its own
 * uncached bytes counted several times over, since computing them again also delays all who come later. */
#include <math.h>

#include "base/block.h"
#include "pool/search.h"

enum { UNCACHED_WEIGHT = 8 };

/* Costs are tied if they differ by at most this fraction of the prompt's bytes that no candidate has seen. */
static const double TIE = 0.25;

struct costs {
    double *of_member; /* Infinite for one that may not be chosen. */
    double enough;
};

static bool is_cheap_enough(size_t member, void *context) {
    const struct costs *costs = context;
    return costs->of_member[member] <= costs->enough;
}

/* Ties go by the ring, with the first block that no backend is known to have as the key. That is where a chat
 * parts from the system prompt, so a replica that sees only its later turns tends to the same backend. */
const struct roster_entry *search_by_prefix(struct search *search, enum load_rule rule) {
    const struct roster *roster = search->roster;
    const struct prompt *prompt = search->demand->prompt;
    struct costs costs = {block_take(roster->count * sizeof(double)), INFINITY};
    size_t longest = 0, match = 0;
    search->rule = rule;
    search->takes_suspects = false;
    for (size_t member = 0; member < roster->count; member++) {
        struct backend *backend = roster->entries[member].backend;
        costs.of_member[member] = INFINITY;
        if (!search_accepts(member, search))
            continue;
        match = prefix_memory_match(roster->prefix_memory, backend, prompt, match);
        longest = LARGER(longest, match);
        double backlog = backlog_bytes(&backend->backlog, clock_now_us()) * roster->mean_weight /
                         roster->entries[member].weight;
        costs.of_member[member] = backlog + UNCACHED_WEIGHT * (double)prompt_length_after(prompt, match);
        costs.enough = fmin(costs.enough, costs.of_member[member]);
    }

    size_t chosen = RINGWAY_NONE;
    if (isfinite(costs.enough)) {
        char key[16];
        put_hex(key, prompt_blocks(prompt)[SMALLER(longest, prompt_block_count(prompt) - 1)].hash,
                sizeof key);
        costs.enough += TIE * (double)prompt_length_after(prompt, longest);
        chosen = ringway_find(roster->placement, key, sizeof key, is_cheap_enough, &costs);
    }
    block_give(costs.of_member, roster->count * sizeof(double));
    return chosen == RINGWAY_NONE ? NULL : &roster->entries[chosen];
}
