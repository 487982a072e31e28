#include "health/monitor.h"

#include <math.h>
#include <stdio.h>

#include "base/json.h"
#include "base/log.h"
#include "base/random.h"
#include "health/load_shares.h"
#include "health/outliers.h"
#include "health/probe.h"
#include "pool/admission.h"

enum {
    RAMP_STEP_MS = 20,
    SMALL_POOL = 256, /* In a larger one, the shares follow a change only at the next step. */
};

struct monitor {
    const struct pool_config *config;
    struct roster *roster;
    void (*alarm)(void);
    struct deadline next_step; /* Of the ramps, or of the shares after a change. */
    struct outliers outliers;
    struct deadline next_review;
    const char *failing_open; /* As last logged. */
    bool is_following;        /* Some of the roster's backends may have no watch yet. */
};

/* What the monitor knows of one backend. */
struct watch {
    struct monitor *monitor;
    const struct roster_entry *entry;
    struct probe probe;
    struct deadline next_probe;
    uint32_t streak;    /* Probes in a row that contradict its health. */
    bool untested;      /* It has not been in service yet, so one good probe will do. */
    bool timed_out;     /* It is down, and its last probe got no answer. */
    bool is_counted;    /* Included in the roster's `healthy_count`. */
    uint64_t probed_ms; /* When its last probe started. */
    double from, to;    /* The ramp positions that it serves. */
    uint64_t stepped_ms;
    struct deadline linger; /* While it is draining and keeps its sessions. */
};

/* ---- Service ---- */

static bool is_ramping(const struct watch *watch) {
    const struct backend *backend = watch->entry->backend;
    return backend->draining ? watch->from < watch->to
                             : backend_is_fit(backend) && (watch->from > 0 || watch->to < RAMP_END);
}

/* Joining raises `to` and draining raises `from`, so a key moves once even if one interrupts the other. */
static void step_ramp(struct watch *watch, uint64_t ramp_ms) {
    struct backend *backend = watch->entry->backend;
    double step =
        ramp_ms ? (double)(clock_now_ms() - watch->stepped_ms) / (double)ramp_ms * RAMP_END : RAMP_END;
    watch->stepped_ms = clock_now_ms();
    if (backend->draining) {
        watch->from += step;
    } else {
        watch->from = fmax(watch->from - step, 0);
        watch->to = fmin(watch->to + step, RAMP_END);
    }
    if (!backend->healthy || backend_is_ejected(backend) || watch->from >= watch->to)
        watch->from = watch->to = 0;
    backend->serves_to = (unsigned)watch->to;
    backend->serves_from = (unsigned)watch->from;
}

/* Returns whether any change of weight is still under way. */
static bool step_weights(struct roster *roster, uint64_t ramp_ms) {
    for (struct earlier_weights *each = roster->earlier; each < roster->earlier + roster->earlier_count;
         each++) {
        if (!each->since_ms) /* Written once, since a helper thread reads it for the next roster. */
            each->since_ms = clock_now_ms();
        unsigned from = (unsigned)SMALLER((clock_now_ms() - each->since_ms) * RAMP_END / ramp_ms, RAMP_END);
        each->from = LARGER(from, each->from);
    }
    return roster_lag(roster, RAMP_END - 1) > 0;
}

/* Hurries the ramps if the other backends would be overloaded meanwhile, and sets the shares. */
static void settle_shares(struct monitor *monitor) {
    const struct roster *roster = monitor->roster;
    unsigned least = monitor->config->ramp_ms ? load_shares_least_ramp(roster) : 0;
    for (size_t i = 0; least && i < roster->count; i++) {
        struct backend *backend = roster->entries[i].backend;
        if (backend_is_fit(backend) && backend->watch->to < least)
            backend->serves_to = (unsigned)(backend->watch->to = least);
    }
    load_shares_update(roster);
}

const char *monitor_failing_open(const struct monitor *monitor) {
    const struct roster *roster = monitor->roster;
    for (size_t i = 0; !roster->healthy_count && roster->rules.failover && i < roster->count; i++)
        if (!roster->entries[i].backend->draining && !roster->entries[i].problem)
            return "no backend is healthy, so each is tried in order";
    return monitor->outliers.failing_open;
}

static void log_failing_open(struct monitor *monitor) {
    const char *reason = monitor_failing_open(monitor);
    if (reason && reason != monitor->failing_open)
        log_info("pool %s is failing open: %s", monitor->config->name, reason);
    else if (!reason && monitor->failing_open)
        log_info("pool %s is no longer failing open", monitor->config->name);
    monitor->failing_open = reason;
}

static void step_all(struct deadline *deadline) {
    struct monitor *monitor = CONTAINER_OF(deadline, struct monitor, next_step);
    struct roster *roster = monitor->roster;
    bool has_ramp_out = false;
    for (const struct roster_entry *entry = roster->entries; entry < roster->entries + roster->count;
         entry++) {
        step_ramp(entry->backend->watch, monitor->config->ramp_ms);
        has_ramp_out |= entry->backend->draining && is_ramping(entry->backend->watch);
        if (is_ramping(entry->backend->watch))
            deadline_set(deadline, RAMP_STEP_MS);
    }
    roster->has_ramp_out = has_ramp_out;
    if (step_weights(roster, monitor->config->ramp_ms))
        deadline_set(deadline, RAMP_STEP_MS);
    settle_shares(monitor);
    log_failing_open(monitor);
    pool_reconsider(monitor->outliers.pool, roster);
}

static void end_linger_if_quiet(struct deadline *deadline) {
    struct watch *watch = CONTAINER_OF(deadline, struct watch, linger);
    struct backend *backend = watch->entry->backend;
    const struct pool_config *config = watch->monitor->config;
    uint64_t busy_ms =
        backend_has_work(backend) ? clock_now_ms() : COUNTER_MAX(backend->counters, session_ms);
    if (busy_ms + config->sticky.linger_ms > clock_now_ms()) {
        deadline_set(deadline, busy_ms + config->sticky.linger_ms - clock_now_ms());
        return;
    }
    log_info("pool %s, backend %s: its sessions have gone quiet", config->name, backend->name);
    backend->keeps_sessions = false;
}

static void start_lingering(struct watch *watch, bool draining) {
    const struct pool_config *config = watch->monitor->config;
    bool lingers = draining && config->sticky.linger_ms && config_pins_sessions(config);
    watch->entry->backend->keeps_sessions = lingers;
    watch->linger.on_expiry = end_linger_if_quiet;
    if (lingers)
        deadline_set(&watch->linger, config->sticky.linger_ms);
    else
        deadline_cancel(&watch->linger);
}

/* Applies a change of health, standing or drain. A ramp that it starts counts from now. */
static void restate(struct watch *watch) {
    struct monitor *monitor = watch->monitor;
    struct backend *backend = watch->entry->backend;
    bool draining = watch->entry->drain || backend->drained_by_admin;
    if (draining != backend->draining)
        start_lingering(watch, draining);
    if (draining && watch->from < watch->to)
        monitor->roster->has_ramp_out = true;
    backend->draining = draining;
    bool counts = backend->healthy && !backend->draining;
    bool is_silent = backend->healthy && backend->outlier.is_convicted && backend->outlier.is_silent;
    if (!counts && !is_silent) /* The requests that wait on a frozen backend are rescued though it drains. */
        outliers_pardon(backend);
    backend->frozen = watch->timed_out || is_silent;
    watch->stepped_ms = clock_now_ms();
    step_ramp(watch, monitor->config->ramp_ms);
    monitor->roster->healthy_count += (size_t)counts - watch->is_counted;
    watch->is_counted = counts;
    if (monitor->roster->count <= SMALL_POOL && !monitor->is_following)
        settle_shares(monitor);
    if (!deadline_is_set(&monitor->next_step))
        deadline_set(&monitor->next_step, RAMP_STEP_MS);
}

static void set_healthy(struct watch *watch) {
    struct backend *backend = watch->entry->backend;
    backend->failed_connects = 0;
    backend->healthy = true;
    backend->reason[0] = '\0';
    watch->streak = 0;
    watch->untested = watch->timed_out = false;
    restate(watch);
}

static void set_unhealthy(struct watch *watch, const char *what, const char *detail) {
    struct backend *backend = watch->entry->backend;
    char reason[sizeof backend->reason];
    snprintf(reason, sizeof reason, "%s%s", what, detail);
    if (backend->healthy || strcmp(reason, backend->reason) != 0)
        log_info("pool %s, backend %s is down: %s", watch->monitor->config->name, backend->name, reason);
    memcpy(backend->reason, reason, sizeof reason);
    backend->cache_epoch += backend->healthy;
    backend->healthy = false;
    watch->streak = 0;
    restate(watch);
}

/* ---- Probes ---- */

/* With probes off, a backend that is down still gets trial connects. */
static void plan_probe(struct watch *watch, uint64_t delay_ms) {
    bool wanted = watch->monitor->config->health.enabled || !watch->entry->backend->healthy;
    if (wanted && !watch->entry->problem && !watch->probe.endpoint)
        deadline_set(&watch->next_probe, delay_ms);
    else
        deadline_cancel(&watch->next_probe);
}

/* Probes that once fell due together would otherwise stay together, and grow into bursts. */
static uint64_t jittered(uint64_t interval_ms) {
    return interval_ms - random_number() % (interval_ms / 16 + 1);
}

static void start_probe(struct deadline *deadline) {
    struct watch *watch = CONTAINER_OF(deadline, struct watch, next_probe);
    watch->probed_ms = clock_now_ms();
    probe_start(&watch->probe, watch->entry->endpoint, &watch->monitor->config->health);
}

static void count_good_probe(struct watch *watch) {
    const struct pool_config *config = watch->monitor->config;
    struct backend *backend = watch->entry->backend;
    if (backend->healthy) {
        watch->streak = 0;
    } else if (++watch->streak >= config->health.rise || watch->untested || !config->health.enabled) {
        log_info("pool %s, backend %s is up", config->name, backend->name);
        set_healthy(watch);
    }
}

static void on_verdict(struct probe *probe, enum verdict verdict, const char *detail) {
    struct watch *watch = CONTAINER_OF(probe, struct watch, probe);
    const struct health_config *config = &watch->monitor->config->health;
    const struct backend *backend = watch->entry->backend;
    bool merely_busy = verdict == VERDICT_SLOW && backend_answered_ms(backend) >= watch->probed_ms;
    if (verdict == VERDICT_GOOD) {
        count_good_probe(watch);
    } else if (verdict != VERDICT_UNKNOWN && !merely_busy &&
               (!backend->healthy || ++watch->streak >= config->fall)) {
        watch->timed_out = verdict == VERDICT_SLOW;
        set_unhealthy(watch, "probe failed: ", detail);
    }
    plan_probe(watch, jittered(config->interval_ms));
}

/* ---- Traffic ---- */

static void on_standing_change(struct outliers *outliers, struct backend *backend, const char *news) {
    if (news)
        log_info("pool %s, backend %s %s", backend->watch->monitor->config->name, backend->name, news);
    restate(backend->watch);
}

static void review_outliers(struct deadline *deadline) {
    struct monitor *monitor = CONTAINER_OF(deadline, struct monitor, next_review);
    if (!monitor->config->outliers.enabled) {
        monitor->outliers.pool->collects_evidence = false;
        monitor->outliers.failing_open = NULL;
    } else if (outliers_review(&monitor->outliers, clock_now_ms())) {
        deadline_set(deadline, OUTLIERS_REVIEW_MS);
    }
    log_failing_open(monitor);
}

bool monitor_review_traffic(struct monitor *monitor) {
    bool failing = false;
    if (monitor->outliers.pool->collects_evidence && !deadline_is_set(&monitor->next_review))
        deadline_set(&monitor->next_review, 0);
    for (size_t i = 0; monitor->roster && i < monitor->roster->count; i++) {
        struct backend *backend = monitor->roster->entries[i].backend;
        unsigned failures = backend->failed_connects;
        failing |= failures > 0;
        if (failures >= CONNECT_FAILURES_TO_EJECT && backend->healthy) {
            set_unhealthy(backend->watch, "3 connects in a row failed", "");
            plan_probe(backend->watch, monitor->config->health.interval_ms);
        }
    }
    return failing;
}

/* ---- Upgrades. Both processes read the same clock. ---- */

/* NULL unless it is ejected. A trial that is under way begins again. */
static json_t *ejection_record(const struct backend *backend) {
    const struct outlier_record *outlier = &backend->outlier;
    if (!backend_is_ejected(backend))
        return NULL;
    return json_pack("{so sb so si sf}", "reason", text_json(outlier->reason), "is_silent",
                     outlier->is_silent, "until_ms", count_json(outlier->until_ms), "strikes",
                     outlier->strikes, "key_share", outlier->key_share);
}

static void ejection_restore(struct backend *backend, const json_t *record) {
    backend->standing = STANDING_EJECTED;
    backend->outlier = (struct outlier_record){
        .is_silent = flag_at(record, "is_silent"),
        .is_convicted = true,
        .since_ms = clock_now_ms(),
        .until_ms = count_at(record, "until_ms"),
        .key_share = number_at(record, "key_share"),
        .strikes = (unsigned)count_at(record, "strikes"),
    };
    snprintf(backend->outlier.reason, sizeof backend->outlier.reason, "%s", text_at(record, "reason"));
}

json_t *monitor_record(const struct backend *backend) {
    const struct watch *watch = backend->watch;
    return json_pack("{so sb sb sb so sb sb sb sf sf so sI so*}", "address",
                     text_json(watch->entry->endpoint->address), "healthy", backend->healthy, "untested",
                     watch->untested, "timed_out", watch->timed_out, "reason", text_json(backend->reason),
                     "draining", backend->draining, "drained_by_admin", backend->drained_by_admin,
                     "keeps_sessions", backend->keeps_sessions, "from", watch->from, "to", watch->to,
                     "stepped_ms", count_json(watch->stepped_ms), "cache_epoch",
                     (json_int_t)backend->cache_epoch, "ejection", ejection_record(backend));
}

/* One that has another address now is treated as in a reload. */
static void resume(struct watch *watch, const json_t *record) {
    const struct pool_config *config = watch->monitor->config;
    struct backend *backend = watch->entry->backend;
    bool moved = strcmp(text_at(record, "address"), watch->entry->endpoint->address) != 0;
    backend->healthy = flag_at(record, "healthy");
    watch->untested = flag_at(record, "untested");
    watch->timed_out = flag_at(record, "timed_out");
    snprintf(backend->reason, sizeof backend->reason, "%s", text_at(record, "reason"));
    backend->draining = flag_at(record, "draining");
    backend->drained_by_admin = flag_at(record, "drained_by_admin");
    start_lingering(watch, flag_at(record, "keeps_sessions"));
    backend->cache_epoch = count_at(record, "cache_epoch") + moved;
    if (!moved && config->outliers.enabled && config->failover && json_object_get(record, "ejection")) {
        ejection_restore(backend, json_object_get(record, "ejection"));
        watch->monitor->outliers.pool->collects_evidence = true;
        deadline_set(&watch->monitor->next_review, 0);
    }
    watch->from = number_at(record, "from");
    watch->to = number_at(record, "to");
    watch->stepped_ms = count_at(record, "stepped_ms");
    step_ramp(watch, config->ramp_ms);
    plan_probe(watch, moved ? 0 : random_number() % config->health.interval_ms);
}

/* ---- Members ---- */

static void unwatch(struct backend *backend) {
    probe_cancel(&backend->watch->probe);
    deadline_cancel(&backend->watch->next_probe);
    deadline_cancel(&backend->watch->linger);
    backend->bans_old_until_ms = UINT64_MAX;
    free(backend->watch);
    backend->watch = NULL;
}

static void watch_new_backend(struct monitor *monitor, const struct roster_entry *entry, bool at_start,
                              const json_t *record) {
    const struct health_config *health = &monitor->config->health;
    struct backend *backend = entry->backend;
    struct watch *watch = backend->watch = memory_new(1, sizeof *watch);
    *watch = (struct watch){.monitor = monitor,
                            .entry = entry,
                            .probe.on_verdict = on_verdict,
                            .next_probe.on_expiry = start_probe,
                            .untested = true};
    backend->alarm = monitor->alarm;
    if (record) {
        resume(watch, record);
        return;
    }
    snprintf(backend->reason, sizeof backend->reason, "awaiting its first probe");

    /* Without failover, no other backend could take its keys while it waited. */
    bool trusted = !entry->problem && (at_start || !health->enabled || !monitor->config->failover);
    if (trusted && at_start && !entry->drain)
        watch->to = RAMP_END;
    if (trusted)
        set_healthy(watch);
    plan_probe(watch, trusted ? random_number() % health->interval_ms : 0);
}

static void watch_again(struct watch *watch, const struct roster_entry *entry) {
    const struct pool_config *config = watch->monitor->config;
    const struct health_config *health = &config->health;
    bool moved = entry->endpoint != watch->entry->endpoint;
    watch->entry = entry;
    watch->is_counted = false;
    watch->probe.config = health;
    if (watch->linger.due_ms > clock_now_ms() + config->sticky.linger_ms && deadline_is_set(&watch->linger))
        deadline_set(&watch->linger, config->sticky.linger_ms);
    if (moved || !config->outliers.enabled || (!config->failover && backend_is_ejected(entry->backend)))
        outliers_pardon(entry->backend);
    if (moved) {
        probe_cancel(&watch->probe);
        entry->backend->cache_epoch++;
        entry->backend->failed_connects = 0;
        watch->streak = 0;
    }
    uint64_t delay_ms = moved ? 0 : random_number() % health->interval_ms;
    if (moved || !deadline_is_set(&watch->next_probe) ||
        watch->next_probe.due_ms > clock_now_ms() + health->interval_ms)
        plan_probe(watch, delay_ms);
}

static void apply_drain(struct watch *watch) {
    const struct backend *backend = watch->entry->backend;
    bool draining = watch->entry->drain || backend->drained_by_admin;
    if (draining != backend->draining) {
        log_info("pool %s, backend %s is %s", watch->monitor->config->name, backend->name,
                 draining ? "draining" : "no longer draining");
        restate(watch);
    }
}

void monitor_set_drain(struct backend *backend, bool drain) {
    backend->drained_by_admin = drain;
    apply_drain(backend->watch);
}

void monitor_follow(struct monitor *monitor, struct roster *roster, const struct pool_config *config,
                    bool at_start, const json_t *records) {
    struct roster *previous = monitor->roster;
    if (previous)
        step_all(&monitor->next_step);
    monitor->config = config;
    monitor->roster = roster;
    monitor->outliers.roster = roster;
    monitor->outliers.config = &config->outliers;
    monitor->is_following = true;
    for (const struct roster_entry *entry = roster->entries; entry < roster->entries + roster->count;
         entry++) {
        struct backend *backend = entry->backend;
        if (backend->watch)
            watch_again(backend->watch, entry);
        else
            watch_new_backend(monitor, entry, at_start, json_object_get(records, backend->name));
        if (entry->problem)
            set_unhealthy(backend->watch, entry->problem, "");
        apply_drain(backend->watch);
        restate(backend->watch);
    }
    monitor->is_following = false;
    for (size_t i = 0; previous && i < previous->count; i++)
        if (previous->entries[i].backend->watch->entry == &previous->entries[i])
            unwatch(previous->entries[i].backend);
    step_all(&monitor->next_step);
}

struct monitor *monitor_new(struct pool *pool, void (*alarm)(void)) {
    struct monitor *monitor = memory_new(1, sizeof *monitor);
    monitor->alarm = alarm;
    monitor->next_step.on_expiry = step_all;
    monitor->next_review.on_expiry = review_outliers;
    monitor->outliers = (struct outliers){.pool = pool, .on_change = on_standing_change};
    return monitor;
}

void monitor_free(struct monitor *monitor) {
    for (size_t i = 0; monitor->roster && i < monitor->roster->count; i++)
        unwatch(monitor->roster->entries[i].backend);
    deadline_cancel(&monitor->next_step);
    deadline_cancel(&monitor->next_review);
    free(monitor);
}
