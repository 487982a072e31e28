/* A backend becomes a suspect easily, since that costs a sound one little. The outcomes so far are then
 * forgotten, so that an ejection rests on fresh ones: neither on the bad luck that drew the suspicion, nor on
 * what its peers, the pool's other backends, did before an outage reached them. */
#include "health/outliers.h"

#include <math.h>
#include <stdio.h>

enum {
    /* Counts of keys, or more exactly of the buckets in pool/evidence.h. */
    KEYS_TO_SUSPECT = 3,
    KEYS_TO_JUDGE = 5,
    KEYS_TO_FAIL_TRIAL = 2,
    KEYS_IN_SLOW_POOL = 20,
    /* Counts of requests, for a backend with too few keys to judge it by those. */
    FAILURES_TO_SUSPECT = 5,
    FAILURES_TO_EJECT = 20,

    /* Values of the G statistic that chance reaches about 3 times in 1,000, and once in 100,000. */
    SUSPICIOUS = 9,
    CERTAIN = 19,

    SUSPECT_SAMPLES = 16,
    TRIAL_SAMPLES = 2,
    SAMPLE_EVERY_MS = 1000, /* When the samples are used up. */

    SILENT_HEARING_MS = 1500, /* The least time that a backend is suspect before it is ejected as silent. */
    LONG_HEARING_MS = 3000,   /* The least time to judge a suspect or a trial on thin evidence. */
    LONGEST_HEARING_MS = 30000,
    MEMORY_MS = 60000,
    LATE_ANSWER_MEMORY_MS = 600000,
    OUTAGE_MEMORY_MS = 5000,
};

/* How far a backend's fraction of bad keys must be above its peers'. */
static const double LEAST_EXCESS = 0.2;
static const double RARE_BY_CHANCE = 0.005;

/* ---- Weighing the evidence ---- */

/* How many keys were bad, out of how many. */
struct part {
    double bad, all;
};

struct tally {
    struct part failing, late, waiting;
    double ignored;
};

/* The backends that are in service, taken together. */
struct peers {
    struct tally tally;
    size_t count;
    size_t members, out; /* All that are not draining, and those of them that are down or ejected. */
    size_t suspects, open_hearings; /* All suspects, and those that are not convicted yet. */
    bool are_forgotten;             /* This review has already cleared their outcomes. */
};

static double count_of(uint64_t buckets) {
    return __builtin_popcountll(buckets);
}

static struct tally tally_of(const struct backend *backend) {
    const struct evidence *evidence = &backend->evidence;
    uint64_t failed = evidence->failed, ended = failed | evidence->served, late = evidence->late;
    return (struct tally){{count_of(failed), count_of(ended)},
                          {count_of(late), count_of(late | ended)},
                          {count_of(evidence->waiting), count_of(late | ended)},
                          count_of(evidence->ignored)};
}

static void add_part(struct part *sum, struct part part, double sign) {
    sum->bad += sign * part.bad;
    sum->all += sign * part.all;
}

static void add_tally(struct tally *sum, struct tally tally, double sign) {
    add_part(&sum->failing, tally.failing, sign);
    add_part(&sum->late, tally.late, sign);
    add_part(&sum->waiting, tally.waiting, sign);
}

static double fraction(struct part part) {
    return part.all > 0 ? part.bad / part.all : 0;
}

static bool is_worse(struct part own, struct part peers) {
    return fraction(own) - fraction(peers) >= LEAST_EXCESS;
}

static double log_likelihood(struct part part) {
    double bad = fraction(part);
    return bad > 0 && bad < 1 ? part.bad * log(bad) + (part.all - part.bad) * log(1 - bad) : 0;
}

/* The G statistic for a backend's being worse than its peers: large if chance is unlikely to explain it. */
static double surprise(struct part own, struct part peers) {
    struct part both = {own.bad + peers.bad, own.all + peers.all};
    return is_worse(own, peers) ? 2 * (log_likelihood(own) + log_likelihood(peers) - log_likelihood(both))
                                : 0;
}

static struct peers gather_peers(const struct roster *roster) {
    struct peers peers = {0};
    for (size_t i = 0; i < roster->count; i++) {
        const struct backend *backend = roster->entries[i].backend;
        peers.members += !backend->draining;
        if (!backend_is_fit(backend)) {
            peers.out += !backend->draining;
            continue;
        }
        add_tally(&peers.tally, tally_of(backend), 1);
        peers.count++;
        peers.suspects += backend->standing == STANDING_SUSPECT;
        peers.open_hearings += backend->standing == STANDING_SUSPECT && !backend->outlier.is_convicted;
    }
    return peers;
}

/* One review of one backend against its peers. */
struct hearing {
    struct outliers *outliers;
    struct backend *backend;
    struct peers *peers;
    struct tally own, others;
    uint64_t now_ms, lasted_ms;
};

static bool fails_keys(const struct hearing *hearing, double keys, double least_surprise) {
    return hearing->own.failing.bad >= keys &&
           surprise(hearing->own.failing, hearing->others.failing) >= least_surprise;
}

/* One key may fail anywhere, but two that keep failing, with none that works, point to the backend. */
static bool fails_everything(const struct hearing *hearing, unsigned failures) {
    struct part own = hearing->own.failing;
    return own.bad >= 2 && own.bad == own.all && hearing->backend->evidence.failures >= failures &&
           is_worse(own, hearing->others.failing);
}

static bool peer_answered_later(const struct hearing *hearing) {
    const struct roster *roster = hearing->outliers->roster;
    uint64_t own_ms = backend_answered_ms(hearing->backend);
    for (size_t i = 0; i < roster->count; i++)
        if (backend_answered_ms(roster->entries[i].backend) > own_ms)
            return true;
    return false;
}

/* Whether the backend leaves far more keys unanswered than its peers are late with. In a slow pool they are
 * late with most, so from KEYS_IN_SLOW_POOL on, only the keys that they have still not answered count. */
static bool ignores_keys(const struct hearing *hearing, double keys, double least_surprise) {
    struct part own = {hearing->own.ignored, hearing->own.ignored};
    struct part peers = own.all >= KEYS_IN_SLOW_POOL ? hearing->others.waiting : hearing->others.late;
    return own.all >= keys && surprise(own, peers) >= least_surprise && peer_answered_later(hearing);
}

/* A few clients that each send one request at a time soon all wait on a frozen backend, and its peers then
 * have no traffic to compare. The sign is that all late requests are on one backend: merely slow ones would
 * be spread over the pool. */
static bool holds_all_who_wait(const struct hearing *hearing) {
    uint64_t answered_late_ms = hearing->outliers->pool->answered_late_ms;
    if (hearing->own.ignored < KEYS_TO_SUSPECT || hearing->others.late.bad > 0 ||
        (answered_late_ms && hearing->now_ms < answered_late_ms + LATE_ANSWER_MEMORY_MS))
        return false;
    double chance = pow(hearing->backend->outlier.key_share, hearing->own.ignored - 1);
    return chance <= RARE_BY_CHANCE && peer_answered_later(hearing);
}

/* ---- Changes of standing ---- */

static void change(const struct hearing *hearing, enum standing standing, int samples, const char *news) {
    struct backend *backend = hearing->backend;
    backend->outlier.since_ms = backend->outlier.sampled_ms = hearing->now_ms;
    backend->samples_must_be_safe = true;
    backend->samples = samples;
    backend->standing = standing;
    hearing->outliers->on_change(hearing->outliers, backend, news);
}

static void state_charge(const struct hearing *hearing, bool is_silent) {
    struct outlier_record *record = &hearing->backend->outlier;
    const char *failure = hearing->backend->evidence.last_failure;
    record->is_silent = is_silent;
    if (is_silent)
        snprintf(record->reason, sizeof record->reason, "it has answered none of its last %.0f keys",
                 hearing->own.ignored);
    else
        snprintf(record->reason, sizeof record->reason, "%.0f of its last %.0f keys failed: %s",
                 hearing->own.failing.bad, hearing->own.failing.all, failure ? failure : "");
}

static void forget(struct outliers *outliers, void (*what)(struct evidence *)) {
    for (size_t i = 0; i < outliers->roster->count; i++)
        if (outliers->roster->entries[i].backend->standing == STANDING_GOOD)
            what(&outliers->roster->entries[i].backend->evidence);
}

static void clear(const struct hearing *hearing, const char *news) {
    struct outlier_record *record = &hearing->backend->outlier;
    record->is_silent = record->is_convicted = false;
    record->reason[0] = '\0';
    change(hearing, STANDING_GOOD, 0, news);
}

static void eject(const struct hearing *hearing) {
    const struct outliers_config *config = hearing->outliers->config;
    struct outlier_record *record = &hearing->backend->outlier;
    uint64_t longest_ms = LARGER(config->longest_pause_ms, config->pause_ms);
    if (hearing->backend->standing == STANDING_SUSPECT && hearing->now_ms > record->until_ms + longest_ms)
        record->strikes = 0;
    uint64_t pause_ms = SMALLER(config->pause_ms << SMALLER(record->strikes, 20), longest_ms);
    record->until_ms = hearing->now_ms + pause_ms;
    record->is_convicted = true;
    record->strikes++;
    record->ejections++;
    char news[sizeof record->reason + 64];
    snprintf(news, sizeof news, "is ejected for %g s: %s", (double)pause_ms / 1000, record->reason);
    change(hearing, STANDING_EJECTED, 0, news);
}

/* Once a second, allows one more sample if all are used up. If some are unused, the pool may get no requests
 * that are safe to repeat, so from then on any request may be a sample. */
static void replenish_samples(const struct hearing *hearing) {
    struct backend *backend = hearing->backend;
    if (hearing->now_ms < backend->outlier.sampled_ms + SAMPLE_EVERY_MS)
        return;
    backend->outlier.sampled_ms = hearing->now_ms;
    if (backend->samples > 0)
        backend->samples_must_be_safe = false;
    else
        backend->samples = 1;
}

/* ---- A function for each standing ---- */

static void review_good(const struct hearing *hearing) {
    bool fails =
        fails_keys(hearing, KEYS_TO_SUSPECT, SUSPICIOUS) || fails_everything(hearing, FAILURES_TO_SUSPECT);
    bool is_silent = ignores_keys(hearing, KEYS_TO_SUSPECT, SUSPICIOUS) || holds_all_who_wait(hearing);
    if ((!fails && !is_silent) || 2 * (hearing->peers->suspects + 1) > hearing->peers->count)
        return;
    state_charge(hearing, !fails);
    if (!hearing->peers->are_forgotten && (is_silent || !hearing->peers->open_hearings)) {
        forget(hearing->outliers, evidence_forget_outcomes);
        hearing->peers->are_forgotten = true;
    }
    evidence_forget_outcomes(&hearing->backend->evidence);
    hearing->peers->suspects++;
    hearing->peers->open_hearings++;
    change(hearing, STANDING_SUSPECT, SUSPECT_SAMPLES, NULL);
}

static void convict(const struct hearing *hearing, bool is_silent) {
    struct outlier_record *record = &hearing->backend->outlier;
    bool may_move_keys = hearing->outliers->roster->rules.failover;
    bool is_news = !record->is_convicted || record->is_silent != is_silent;
    state_charge(hearing, is_silent);
    if (may_move_keys && 2 * (hearing->peers->out + 1) <= hearing->peers->members) {
        hearing->peers->out++;
        eject(hearing);
    } else if (is_news) {
        char news[sizeof record->reason + 96];
        snprintf(news, sizeof news, "is an outlier, but stays in service since %s: %s",
                 may_move_keys ? "no more than half of a pool may be out" : "failover = false",
                 record->reason);
        record->is_convicted = true;
        hearing->outliers->on_change(hearing->outliers, hearing->backend, news);
    }
}

static bool has_recovered(const struct hearing *hearing) {
    struct part own = hearing->own.failing;
    if (hearing->backend->outlier.is_silent)
        return hearing->own.ignored == 0 ||
               (!hearing->backend->outlier.is_convicted && fraction(hearing->others.waiting) > 0.9);
    return own.all >= KEYS_TO_JUDGE ? own.bad <= 1 || !is_worse(own, hearing->others.failing)
                                    : own.all > 0 && own.bad == 0 && hearing->lasted_ms >= LONG_HEARING_MS;
}

/* A few requests whose clients soon gave up do not show that the backend is silent now. */
static bool is_still_silent(const struct hearing *hearing) {
    const struct backend *backend = hearing->backend;
    return backend->outlier.is_silent && hearing->lasted_ms >= SILENT_HEARING_MS &&
           (backend->inflight >= KEYS_TO_SUSPECT ||
            hearing->now_ms < backend->evidence.late_ms + SAMPLE_EVERY_MS);
}

static void review_suspect(const struct hearing *hearing) {
    const struct outlier_record *record = &hearing->backend->outlier;
    bool is_long = hearing->lasted_ms >= LONG_HEARING_MS;
    bool fails = fails_keys(hearing, KEYS_TO_JUDGE, CERTAIN) ||
                 (is_long && fails_everything(hearing, FAILURES_TO_EJECT) &&
                  hearing->others.failing.all >= 2 && fraction(hearing->others.failing) <= LEAST_EXCESS);
    bool is_silent = is_still_silent(hearing) && (ignores_keys(hearing, KEYS_TO_JUDGE, CERTAIN) ||
                                                  (is_long && holds_all_who_wait(hearing)));
    if (fails || is_silent) {
        convict(hearing, is_silent);
    } else if (has_recovered(hearing)) {
        clear(hearing, record->is_convicted ? "is no longer an outlier" : NULL);
    } else if (hearing->lasted_ms >= LONGEST_HEARING_MS && !(record->is_convicted && record->is_silent)) {
        evidence_forget_outcomes(&hearing->backend->evidence);
        clear(hearing, record->is_convicted ? "is no longer an outlier" : NULL);
    } else {
        replenish_samples(hearing);
    }
}

static void begin_trial(const struct hearing *hearing) {
    evidence_forget_all(&hearing->backend->evidence);
    hearing->backend->outlier.is_convicted = false;
    change(hearing, STANDING_ON_TRIAL, TRIAL_SAMPLES, NULL);
}

static void review_trial(const struct hearing *hearing) {
    struct part own = hearing->own.failing;
    bool is_long = hearing->lasted_ms >= LONG_HEARING_MS, is_over = hearing->lasted_ms >= LONGEST_HEARING_MS;
    bool fails = own.bad >= KEYS_TO_FAIL_TRIAL && is_worse(own, hearing->others.failing);
    bool is_silent = own.all == 0 && hearing->own.ignored >= (is_over ? 1 : KEYS_TO_FAIL_TRIAL) &&
                     (is_over || (is_long && fraction(hearing->others.late) <= 0.5));
    if (fails || is_silent) {
        state_charge(hearing, is_silent);
        eject(hearing);
    } else if (own.all >= KEYS_TO_JUDGE || (is_long && own.all > own.bad)) {
        evidence_forget_all(&hearing->backend->evidence);
        clear(hearing, "has passed its trial, and is back in service");
    } else if (is_over) {
        begin_trial(hearing);
    } else {
        replenish_samples(hearing);
    }
}

/* ---- The pool ---- */

void outliers_pardon(struct backend *backend) {
    backend->outlier = (struct outlier_record){.ejections = backend->outlier.ejections};
    backend->samples = 0;
    backend->standing = STANDING_GOOD;
    evidence_forget_all(&backend->evidence);
}

static void review_backend(struct hearing *hearing) {
    struct backend *backend = hearing->backend;
    struct peers *peers = hearing->peers;
    hearing->own = tally_of(backend);
    hearing->others = peers->tally;
    hearing->lasted_ms = hearing->now_ms - backend->outlier.since_ms;
    if (backend->standing == STANDING_GOOD) {
        if (hearing->own.failing.bad + hearing->own.ignored >= 2) {
            add_tally(&hearing->others, hearing->own, -1);
            backend->outlier.key_share = backend->load_share;
            review_good(hearing);
        }
    } else if (backend->standing == STANDING_SUSPECT) {
        add_tally(&hearing->others, hearing->own, -1);
        review_suspect(hearing);
    } else if (2 * peers->out > peers->members) {
        peers->out--;
        clear(hearing, "is back in service, since no more than half of a pool may be out");
    } else if (backend->standing == STANDING_ON_TRIAL) {
        review_trial(hearing);
    } else if (hearing->now_ms >= backend->outlier.until_ms) {
        begin_trial(hearing);
    }
}

bool outliers_review(struct outliers *outliers, uint64_t now_ms) {
    const struct roster *roster = outliers->roster;
    struct peers peers = gather_peers(roster);
    bool any_in_doubt = false, any_spared = false;
    for (const struct roster_entry *entry = roster->entries; entry < roster->entries + roster->count;
         entry++) {
        struct backend *backend = entry->backend;
        if (!backend->healthy || backend->draining)
            continue;
        review_backend(&(struct hearing){outliers, backend, &peers, .now_ms = now_ms});
        any_in_doubt |= backend->standing != STANDING_GOOD;
        any_spared |= backend->standing == STANDING_SUSPECT && backend->outlier.is_convicted;
    }

    uint64_t troubled_ms = outliers->pool->troubled_ms;
    bool is_outage = peers.tally.failing.bad >= KEYS_TO_JUDGE && fraction(peers.tally.failing) > 0.5 &&
                     !peers.open_hearings && now_ms < troubled_ms + OUTAGE_MEMORY_MS;
    if (any_spared && roster->rules.failover)
        outliers->failing_open = "an outlier stays in service, since no more than half of a pool may be out";
    else if (is_outage && roster->rules.failover)
        outliers->failing_open = "most keys fail on the backends in service, so ejecting more would not help";
    else if (!peers.open_hearings &&
             (peers.tally.failing.all >= KEYS_TO_JUDGE || now_ms >= troubled_ms + OUTAGE_MEMORY_MS))
        outliers->failing_open = NULL;

    bool is_calm = !any_in_doubt && now_ms >= troubled_ms + MEMORY_MS;
    if (is_calm)
        outliers->pool->collects_evidence = false;
    if (is_calm ||
        (outliers->forgot_ms && !peers.open_hearings && now_ms >= outliers->forgot_ms + MEMORY_MS)) {
        forget(outliers, evidence_forget_all);
        outliers->forgot_ms = 0;
    }
    if (!is_calm && !outliers->forgot_ms)
        outliers->forgot_ms = now_ms;
    return !is_calm;
}
