/* Backends from DNS SRV records, asked for at an interval. */
#include <stdio.h>

#include "base/json.h"
#include "base/memory.h"
#include "discovery/source.h"

enum {
    ABSENCES_TO_BELIEVE = 3 /* A DNS server that is reloading its zone may deny a name for a moment. */
};

struct srv {
    struct source *source;
    struct dns_query *query;
    struct known_record {
        struct service_record record;
        unsigned misses; /* Answers in a row that have left it out. */
    } * records;
    size_t count, answer_count;
    unsigned absences;
};

static int compare_targets(const void *left, const void *right) {
    const struct service_record *a = &((const struct known_record *)left)->record;
    const struct service_record *b = &((const struct known_record *)right)->record;
    return a->port != b->port ? a->port - b->port : strcmp(a->target, b->target);
}

static bool is_healthy(const struct srv *srv, const struct service_record *record) {
    char *name = text_format("%s:%u", record->target, record->port);
    bool healthy = srv->source->owner.is_healthy(srv->source->owner.context, name);
    free(name);
    return healthy;
}

/* An answer with fewer records than the last is a service that has shrunk. Another may be a changing sample
 * of the records, so the healthy backends that it leaves out stay for a while. */
static void take_answer(struct srv *srv, const struct service_record *answer, size_t answer_count) {
    struct known_record *records = memory_new(answer_count + srv->count + 1, sizeof *records);
    size_t count = 0;
    uint16_t lowest = UINT16_MAX;
    for (; count < answer_count; count++) {
        records[count].record = answer[count];
        lowest = SMALLER(lowest, answer[count].priority);
    }
    qsort(records, count, sizeof *records, compare_targets);
    bool may_be_sample = answer_count > 1 && answer_count >= srv->answer_count;
    for (size_t i = 0; may_be_sample && i < srv->count; i++) {
        struct known_record *known = &srv->records[i];
        if (++known->misses <= REMEMBERED_LOOKUPS && known->record.priority == lowest &&
            !bsearch(known, records, answer_count, sizeof *records, compare_targets) &&
            is_healthy(srv, &known->record))
            records[count++] = *known;
    }
    free(srv->records);
    srv->records = records;
    srv->count = count;
    srv->answer_count = answer_count;
}

static void on_records(void *context, const char *problem, const struct service_record *records,
                       size_t count) {
    struct srv *srv = context;
    const struct discovery_config *options = source_options(srv->source);
    srv->query = NULL;
    srv->absences = count || problem ? 0 : SMALLER(srv->absences + 1, ABSENCES_TO_BELIEVE);
    if (problem) {
        source_fail(srv->source, "%s: %s", options->name, problem);
        return;
    }
    /* A name that has never had a record is more likely a mistake than an empty service. */
    if (!count && (srv->absences < ABSENCES_TO_BELIEVE || !srv->source->has_data)) {
        source_fail(srv->source, "%s has no SRV record", options->name);
    } else {
        take_answer(srv, records, count);
        source_changed(srv->source);
    }
    if (srv->source->has_data || count)
        source_restart(srv->source, options->interval_ms);
}

static void *srv_open(struct source *source) {
    struct srv *srv = memory_new(1, sizeof *srv);
    srv->source = source;
    return srv;
}

static void srv_start(void *state) {
    struct srv *srv = state;
    srv->query = dns_find_service(srv->source->dns, source_options(srv->source)->name, on_records, srv);
}

static void srv_list(void *state, struct listing *listing) {
    const struct srv *srv = state;
    uint16_t lowest = UINT16_MAX;
    for (size_t i = 0; i < srv->count; i++)
        lowest = SMALLER(lowest, srv->records[i].record.priority);
    listing->hostnames_are_absolute = true;
    for (size_t i = 0; i < srv->count; i++) {
        const struct service_record *record = &srv->records[i].record;
        double weight = source_options(srv->source)->weights ? LARGER(record->weight, 1) : 1;
        /* The target "." says that the service is not offered. */
        if (record->priority != lowest || !record->target[0])
            continue;
        const char *problem = listing_add_host(listing, "", record->target, record->port, weight);
        if (problem)
            listing_skip(listing, slice_of(record->target), problem);
    }
}

static void srv_close(void *state) {
    struct srv *srv = state;
    dns_cancel(srv->query);
    free(srv->records);
    free(srv);
}

static json_t *srv_record(const void *state) {
    const struct srv *srv = state;
    json_t *records = json_array();
    for (size_t i = 0; i < srv->count; i++) {
        const struct service_record *record = &srv->records[i].record;
        json_array_append_new(records, json_pack("{so si si si si}", "target", text_json(record->target),
                                                 "port", record->port, "priority", record->priority, "weight",
                                                 record->weight, "misses", srv->records[i].misses));
    }
    return json_pack("{so so}", "name", text_json(source_options(srv->source)->name), "records", records);
}

static void srv_restore(void *state, const json_t *record) {
    struct srv *srv = state;
    if (strcmp(text_at(record, "name"), source_options(srv->source)->name) != 0)
        return;
    const json_t *records = json_object_get(record, "records");
    srv->count = json_array_size(records);
    srv->records = memory_new(srv->count + 1, sizeof *srv->records);
    for (size_t i = 0; i < srv->count; i++) {
        const json_t *each = json_array_get(records, i);
        struct known_record *known = &srv->records[i];
        snprintf(known->record.target, sizeof known->record.target, "%s", text_at(each, "target"));
        known->record.port = (uint16_t)count_at(each, "port");
        known->record.priority = (uint16_t)count_at(each, "priority");
        known->record.weight = (uint16_t)count_at(each, "weight");
        known->misses = (unsigned)count_at(each, "misses");
        srv->answer_count += !known->misses;
    }
}

const struct source_type srv_source = {
    .open = srv_open,
    .start = srv_start,
    .list = srv_list,
    .close = srv_close,
    .record = srv_record,
    .restore = srv_restore,
};
