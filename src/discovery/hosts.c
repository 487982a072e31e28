#include "discovery/hosts.h"

#include <search.h>

#include "base/deadline.h"
#include "base/log.h"
#include "base/memory.h"

enum {
    INTERVAL_MS = 5000,
    SHORTEST_INTERVAL_MS = 1000, /* However many connects fail. */
    MAX_LOOKUPS = 64,            /* At a time: a larger burst overflows a socket's buffer. */
};

struct host {
    char *name;
    struct hosts *hosts;
    struct list link, waiting_link;
    struct dns_query *query;
    struct host_addresses addresses;
    const char *reported_problem;
    bool is_used, is_settled;
};

struct hosts {
    struct dns *dns;
    void (*on_change)(void *context);
    void *context;
    void *by_name; /* A tsearch() tree. */
    struct list all, waiting;
    size_t lookups, unsettled;
    struct deadline next_round;
    uint64_t last_round_ms;
};

static int compare_hosts(const void *a, const void *b) {
    return strcmp(((const struct host *)a)->name, ((const struct host *)b)->name);
}

static void start_lookups(struct hosts *hosts);

static void on_answer(void *context, bool changed) {
    struct host *host = context;
    struct hosts *hosts = host->hosts;
    host->query = NULL;
    hosts->lookups--;
    if (!host->is_settled)
        hosts->unsettled--;
    host->is_settled = true;
    if (host->addresses.problem != host->reported_problem) {
        host->reported_problem = host->addresses.problem;
        if (host->reported_problem)
            log_warning("cannot resolve %s: %s", host->name, host->reported_problem);
        changed = true;
    }
    start_lookups(hosts);
    if (changed)
        hosts->on_change(hosts->context);
}

static void start_lookups(struct hosts *hosts) {
    for (struct list *link; hosts->lookups < MAX_LOOKUPS && (link = list_pop(&hosts->waiting));) {
        struct host *host = CONTAINER_OF(link, struct host, waiting_link);
        host->query = dns_find_host(hosts->dns, host->name, &host->addresses, on_answer, host);
        hosts->lookups++;
    }
}

static void on_round(struct deadline *deadline) {
    struct hosts *hosts = CONTAINER_OF(deadline, struct hosts, next_round);
    hosts->last_round_ms = clock_now_ms();
    LIST_EACH(link, &hosts->all) {
        struct host *host = CONTAINER_OF(link, struct host, link);
        if (!host->query && !list_is_linked(&host->waiting_link))
            list_append(&hosts->waiting, &host->waiting_link);
    }
    start_lookups(hosts);
    if (!list_is_empty(&hosts->all))
        deadline_set(deadline, INTERVAL_MS);
}

static struct host *host_new(struct hosts *hosts, const char *name) {
    struct host *host = memory_new(1, sizeof *host);
    *host = (struct host){.name = text_copy(name), .hosts = hosts};
    host->addresses.problem = host->reported_problem = "the hostname is being looked up";
    memory_check(tsearch(host, &hosts->by_name, compare_hosts));
    list_append(&hosts->all, &host->link);
    list_prepend(&hosts->waiting, &host->waiting_link);
    hosts->unsettled++;
    if (!deadline_is_set(&hosts->next_round))
        deadline_set(&hosts->next_round, INTERVAL_MS);
    return host;
}

static void host_free(struct host *host) {
    struct hosts *hosts = host->hosts;
    if (host->query)
        hosts->lookups--;
    if (!host->is_settled)
        hosts->unsettled--;
    dns_cancel(host->query);
    tdelete(host, &hosts->by_name, compare_hosts);
    list_remove(&host->link);
    list_remove(&host->waiting_link);
    host_addresses_clear(&host->addresses);
    free(host->name);
    free(host);
}

struct hosts *hosts_new(struct dns *dns, void (*on_change)(void *context), void *context) {
    struct hosts *hosts = memory_new(1, sizeof *hosts);
    *hosts = (struct hosts){
        .dns = dns, .on_change = on_change, .context = context, .next_round.on_expiry = on_round};
    list_init(&hosts->all);
    list_init(&hosts->waiting);
    return hosts;
}

void hosts_free(struct hosts *hosts) {
    LIST_EACH(link, &hosts->all)
        host_free(CONTAINER_OF(link, struct host, link));
    deadline_cancel(&hosts->next_round);
    free(hosts);
}

static struct host *host_named(struct hosts *hosts, const char *name) {
    struct host *const *found = tfind(&(struct host){.name = (char *)name}, &hosts->by_name, compare_hosts);
    return found ? *found : host_new(hosts, name);
}

const struct host_addresses *hosts_use(struct hosts *hosts, struct slice name, bool is_absolute) {
    char text[ADDRESS_TEXT_SIZE];
    *put_slice(put_slice(text, name), is_absolute ? SLICE(".") : SLICE_EMPTY) = '\0';
    struct host *host = host_named(hosts, text);
    host->is_used = true;
    return &host->addresses;
}

void hosts_sweep(struct hosts *hosts) {
    LIST_EACH(link, &hosts->all) {
        struct host *host = CONTAINER_OF(link, struct host, link);
        if (host->is_used)
            host->is_used = false;
        else
            host_free(host);
    }
    start_lookups(hosts);
}

json_t *hosts_record(const struct hosts *hosts) {
    json_t *record = json_object();
    LIST_EACH(link, &hosts->all) {
        const struct host *host = CONTAINER_OF(link, struct host, link);
        json_object_set_new(record, host->name, host_addresses_record(&host->addresses));
    }
    return record;
}

void hosts_restore(struct hosts *hosts, json_t *record) {
    const char *name;
    json_t *addresses;
    json_object_foreach(record, name, addresses)
        host_addresses_restore(&host_named(hosts, name)->addresses, addresses);
}

bool hosts_are_settled(const struct hosts *hosts) {
    return hosts->unsettled == 0;
}

void hosts_refresh(struct hosts *hosts) {
    uint64_t since_ms = clock_now_ms() - hosts->last_round_ms;
    uint64_t delay_ms = since_ms < SHORTEST_INTERVAL_MS ? SHORTEST_INTERVAL_MS - since_ms : 0;
    if (deadline_is_set(&hosts->next_round) && hosts->next_round.due_ms > clock_now_ms() + delay_ms)
        deadline_set(&hosts->next_round, delay_ms);
}
