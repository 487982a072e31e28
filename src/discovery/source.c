#include "discovery/source.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/json.h"
#include "base/line_file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"

enum {
    /* A list takes a few µs of CPU for each member, so a burst of changes gives few, and fewer still
     * in a large pool. */
    LIST_INTERVAL_MS = 250,
    LARGE_LIST_INTERVAL_MS = 600,
    LARGE_LIST_MEMBERS = 500,
    FIRST_BACKOFF_MS = 100,
    LONGEST_BACKOFF_MS = 5000,
    /* For this long after an outage the backoff is remembered, and an empty list is not believed: a registry
     * that has just restarted may not have heard from its services yet. */
    PROBATION_MS = 10000,
};

/* The config refuses the types that this build lacks. */
static const struct source_type *const types[DISCOVERY_KUBERNETES + 1] = {
    [DISCOVERY_SRV] = &srv_source,
    [DISCOVERY_FILE] = &file_source,
#ifdef HAVE_CURL
    [DISCOVERY_CONSUL] = &consul_source,
    [DISCOVERY_ETCD] = &etcd_source,
    [DISCOVERY_KUBERNETES] = &kubernetes_source,
#endif
#ifdef HAVE_ZOOKEEPER
    [DISCOVERY_ZOOKEEPER] = &zookeeper_source,
#endif
};

static const char *type_name(const struct source *source) {
    return config_discovery_name(source_options(source)->type);
}

static void report(struct source *source, const char *message) {
    snprintf(source->last_error, sizeof source->last_error, "%s", message);
    if (!is_utf8(slice_of(source->last_error)))
        for (char *byte = source->last_error; *byte; byte++)
            if (!isascii(*byte))
                *byte = '?';
    log_warning("pool %s: %s discovery: %s", source->pool->name, type_name(source), source->last_error);
}

static void settle(struct source *source) {
    if (!source->is_settled)
        source->owner.on_change(source->owner.context);
    source->is_settled = true;
}

static bool is_current(const struct source *source) {
    return source->is_settled && !source->is_failing && !source->is_refused;
}

/* To be called before the list stops being current. */
static void count_error(struct source *source, const char *message) {
    if (source->type->is_watched && is_current(source))
        source->current_ms = clock_now_ms();
    source->errors++;
    report(source, message);
    settle(source);
}

static uint64_t time_until(uint64_t due_ms) {
    return due_ms > clock_now_ms() ? due_ms - clock_now_ms() : 0;
}

static uint64_t probation_left_ms(const struct source *source) {
    if (source->is_failing)
        return PROBATION_MS;
    return source->recovered_ms ? time_until(source->recovered_ms + PROBATION_MS) : 0;
}

static const char *passed_limit(const struct pool_config *pool, const struct listing *listing) {
    struct room room = listing->is_overfull ? (struct room){0} : ROOM_WHOLE;
    const char *limit = NULL;
    for (size_t i = 0; !limit && i < pool->backends.count; i++)
        limit = room_take(&room, pool, pool->backends.items[i].weight);
    for (size_t i = 0; !limit && i < listing->count; i++)
        limit = room_take(&room, pool, listing->items[i].weight);
    return limit;
}

/* Returns NULL, or why the listing cannot replace the last good one. Release it with free(). */
static char *find_objection(const struct source *source, const struct listing *listing) {
    const char *limit = passed_limit(source->pool, listing);
    if (limit)
        return text_format("refused a list with more than %s", limit);
    if (listing->skipped && !listing->count)
        return text_format("refused a list with no valid record: %s", listing->first_skip);
    return NULL;
}

static void adopt(struct source *source, struct listing *listing) {
    struct listing *last = &source->listing;
    if (listing->skipped &&
        (listing->skipped != last->skipped || strcmp(listing->first_skip, last->first_skip) != 0)) {
        char *message = listing->skipped == 1 ? text_format("skipped %s", listing->first_skip)
                                              : text_format("skipped %zu records, the first being %s",
                                                            listing->skipped, listing->first_skip);
        report(source, message);
        free(message);
    }
    if (!source->has_data || !listing_equals(listing, last)) {
        source->updates++;
        source->owner.on_change(source->owner.context);
    }
    listing_clear(last);
    *last = *listing;
    *listing = (struct listing){0};
    source->has_data = true;
    source->is_refused = false;
    if (!source->is_failing)
        source->current_ms = clock_now_ms();
    settle(source);
}

static void on_list_due(struct deadline *deadline) {
    struct source *source = CONTAINER_OF(deadline, struct source, next_list);
    struct listing listing = {0};
    source->type->list(source->state, &listing);
    source->listed_ms = clock_now_ms();
    listing_finish(&listing, &source->pool->placement);
    char *objection = find_objection(source, &listing);
    if (objection) {
        count_error(source, objection);
        source->is_refused = true;
    } else if (!listing.count && source->listing.count && source->type->is_watched &&
               probation_left_ms(source)) {
        deadline_set(deadline, LIST_INTERVAL_MS);
    } else {
        adopt(source, &listing);
    }
    free(objection);
    listing_clear(&listing);
}

static void schedule_list(struct source *source) {
    uint64_t interval_ms =
        source->listing.count < LARGE_LIST_MEMBERS ? LIST_INTERVAL_MS : LARGE_LIST_INTERVAL_MS;
    if (!deadline_is_set(&source->next_list))
        deadline_set(&source->next_list, time_until(source->listed_ms + interval_ms));
}

void source_confirm(struct source *source) {
    if (source->is_failing) {
        source->recovered_ms = clock_now_ms();
        log_info("pool %s: %s discovery works again", source->pool->name, type_name(source));
    }
    source->is_failing = false;
    if (is_current(source) && !deadline_is_set(&source->next_list))
        source->current_ms = clock_now_ms();
}

void source_changed(struct source *source) {
    schedule_list(source);
    source_confirm(source);
}

void source_fail(struct source *source, const char *format, ...) {
    char message[SOURCE_ERROR_SIZE];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);

    uint64_t doubled_ms = probation_left_ms(source) ? 2 * source->backoff_ms : 0;
    source->backoff_ms = SMALLER(LARGER(doubled_ms, FIRST_BACKOFF_MS), LONGEST_BACKOFF_MS);
    count_error(source, message);
    source->is_failing = true;
    /* The jitter keeps a fleet from coming back to a registry all at once. */
    source_restart(source, source->backoff_ms - random_number() % (source->backoff_ms / 2));
}

char *source_read_line(struct source *source, const char *path) {
    const char *problem;
    char *line = line_file_read(path, false, &problem);
    if (!line)
        source_fail(source, "cannot use %s: %s", path, problem);
    return line;
}

void source_restart(struct source *source, uint64_t delay_ms) {
    deadline_set(&source->next_start, delay_ms);
}

static void on_start_due(struct deadline *deadline) {
    struct source *source = CONTAINER_OF(deadline, struct source, next_start);
    source->type->start(source->state);
}

static bool same_text(const char *a, const char *b) {
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static bool same_tls(const struct tls_config *a, const struct tls_config *b) {
    return a->enabled == b->enabled && a->verify == b->verify && same_text(a->ca, b->ca) &&
           same_text(a->server_name, b->server_name) && same_text(a->cert, b->cert) &&
           same_text(a->key, b->key);
}

static bool same_options(const struct discovery_config *a, const struct discovery_config *b) {
    bool same =
        a->type == b->type && a->addresses.count == b->addresses.count && same_text(a->name, b->name) &&
        same_text(a->path, b->path) && same_text(a->service, b->service) && same_text(a->tag, b->tag) &&
        same_text(a->datacenter, b->datacenter) && same_text(a->prefix, b->prefix) &&
        same_text(a->user, b->user) && same_text(a->namespace, b->namespace) && same_text(a->port, b->port) &&
        same_text(a->token_file, b->token_file) && same_text(a->password_file, b->password_file) &&
        a->interval_ms == b->interval_ms && a->weights == b->weights && same_tls(&a->tls, &b->tls);
    for (size_t i = 0; same && i < a->addresses.count; i++)
        same = same_text(a->addresses.items[i], b->addresses.items[i]);
    return same;
}

static void stop(struct source *source) {
    deadline_cancel(&source->next_start);
    deadline_cancel(&source->next_list);
    if (source->type)
        source->type->close(source->state);
}

struct source *source_new(uv_loop_t *loop, struct dns *dns, struct membership_owner owner) {
    struct source *source = memory_new(1, sizeof *source);
    *source = (struct source){.loop = loop,
                              .dns = dns,
                              .owner = owner,
                              .next_start.on_expiry = on_start_due,
                              .next_list.on_expiry = on_list_due};
    return source;
}

void source_configure(struct source *source, const struct pool_config *pool) {
    bool is_same = source->pool && same_options(source_options(source), &pool->discovery);
    source->pool = pool;
    listing_finish(&source->listing, &pool->placement);
    if (is_same) {
        if (source->listed_ms) /* What was refused or skipped may fit now. */
            schedule_list(source);
        return;
    }
    stop(source);
    source->is_settled = source->is_failing = source->is_refused = false;
    source->recovered_ms = source->listed_ms = 0;
    source->last_error[0] = '\0';
    source->type = types[pool->discovery.type];
    source->state = source->type->open(source);
    source_restart(source, 0);
}

json_t *source_record(const struct source *source) {
    if (!source->has_data)
        return NULL;
    return json_pack("{so so sb so*}", "listing", listing_record(&source->listing), "current_ms",
                     count_json(clock_now_ms() - source_status(source).age_ms), "is_on_probation",
                     probation_left_ms(source) > 0, type_name(source),
                     source->type->record ? source->type->record(source->state) : NULL);
}

void source_restore(struct source *source, const json_t *record) {
    listing_restore(&source->listing, json_object_get(record, "listing"));
    listing_finish(&source->listing, &source->pool->placement);
    if (passed_limit(source->pool, &source->listing)) {
        listing_clear(&source->listing);
        return;
    }
    if (source->type->restore)
        source->type->restore(source->state, json_object_get(record, type_name(source)));
    source->has_data = true;
    source->current_ms = count_at(record, "current_ms");
    source->recovered_ms = flag_at(record, "is_on_probation") ? clock_now_ms() : 0;
}

void source_free(struct source *source) {
    if (!source)
        return;
    stop(source);
    listing_clear(&source->listing);
    free(source);
}

struct discovery_status source_status(const struct source *source) {
    bool is_live = source->type->is_watched && is_current(source);
    const char *state = is_current(source) ? "ok" : "failing";
    return (struct discovery_status){
        .type = source_options(source)->type,
        .state = source->is_settled ? state : "starting",
        .last_error = source->last_error[0] ? source->last_error : NULL,
        .has_data = source->has_data,
        .age_ms = source->has_data && !is_live ? clock_now_ms() - source->current_ms : 0,
        .members = source->listing.count,
        .skipped = source->listing.skipped,
        .updates = source->updates,
        .errors = source->errors,
    };
}
