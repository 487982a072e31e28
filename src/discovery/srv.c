/* Backends from DNS SRV records, asked for at an interval. */
#include "base/memory.h"
#include "discovery/source.h"

enum {
    ABSENCES_TO_BELIEVE = 3 /* A DNS server that is reloading its zone may deny a name for a moment. */
};

struct srv {
    struct source *source;
    struct dns_query *query;
    struct service_record *records;
    size_t count;
    unsigned absences;
};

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
        srv->records = memory_resize(srv->records, count, sizeof *records);
        for (srv->count = 0; srv->count < count; srv->count++)
            srv->records[srv->count] = records[srv->count];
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
        lowest = SMALLER(lowest, srv->records[i].priority);
    listing->hostnames_are_absolute = true;
    for (size_t i = 0; i < srv->count; i++) {
        const struct service_record *record = &srv->records[i];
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

const struct source_type srv_source = {
    .open = srv_open, .start = srv_start, .list = srv_list, .close = srv_close};
