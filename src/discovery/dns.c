#include "discovery/dns.h"

#define CARES_NO_DEPRECATED /* Their replacements are newer than Debian 12's c-ares. */
#include <ares.h>
#include <arpa/nameser.h>
#include <netdb.h>

#include "base/buffer.h"
#include "base/digest.h"
#include "base/memory.h"
#include "base/text.h"
#include "discovery/poller.h"
#include "discovery/search_list.h"

enum {
    FIRST_TIMEOUT_MS = 1000, /* c-ares doubles it for the second try. */
    TRIES = 2,
};

/* The channels are open only while there are queries, so a change to resolv.conf is picked up. */
struct dns {
    struct poller poller;
    ares_channel hosts_file, network;
    struct search_list search_list;
    char *servers;
    struct list asked, answered;
};

/* One question. A and AAAA are asked apart, or the failure of one would look like having no address. */
struct question {
    struct dns_query *query;
    int status;
    struct ip_list ips;
};

struct dns_query {
    struct list link;
    struct dns *dns;
    char *name;
    struct question questions[FAMILY_COUNT];
    unsigned unanswered;
    bool is_cancelled;
    void *context;

    struct host_addresses *addresses; /* NULL for a service. */
    size_t names_asked;               /* Of the search list. 0 if the hosts file has answered. */
    uint64_t name_digest;             /* Of the last of them. */
    void (*on_host)(void *context, bool changed);

    struct service_record *records;
    size_t record_count;
    service_callback *on_service;
};

static bool is_absence(int status) {
    return status == ARES_ENOTFOUND || status == ARES_ENODATA;
}

static const char *describe(int status) {
    switch (status) {
    case ARES_ENOTFOUND:
    case ARES_ENODATA:
        return "the hostname has no address";
    case ARES_ETIMEOUT:
        return "the DNS server did not answer";
    case ARES_ECONNREFUSED: /* Also stands for SERVFAIL and REFUSED. */
        return "the DNS server failed or refused the query";
    default:
        return ares_strerror(status);
    }
}

static void query_forget_answers(struct dns_query *query) {
    for (size_t family = 0; family < FAMILY_COUNT; family++) {
        ip_list_clear(&query->questions[family].ips);
        query->questions[family] = (struct question){.query = query, .status = ARES_ENODATA};
    }
}

static void query_free(struct dns_query *query) {
    query_forget_answers(query);
    free(query->records);
    free(query->name);
    free(query);
}

static bool query_has_addresses(const struct dns_query *query) {
    return query->questions[FAMILY_V4].ips.count || query->questions[FAMILY_V6].ips.count;
}

static void query_finish(struct dns_query *query) {
    list_remove(&query->link);
    list_append(&query->dns->answered, &query->link);
}

static void question_finish(struct question *question, int status) {
    question->status = status;
    if (status != ARES_EDESTRUCTION && --question->query->unanswered == 0)
        query_finish(question->query);
}

static void add_address(struct dns_query *query, const union socket_address *socket) {
    ip_list_add(&query->questions[socket->any.sa_family == AF_INET ? FAMILY_V4 : FAMILY_V6].ips,
                (struct known_ip){.ip = ip_from_socket(socket)});
}

static void on_listed_addresses(void *context, int status, int timeouts, struct ares_addrinfo *found) {
    if (!found)
        return;
    for (const struct ares_addrinfo_node *node = found->nodes; node; node = node->ai_next) {
        union socket_address socket = {0};
        memcpy(&socket, node->ai_addr, node->ai_addrlen);
        add_address(context, &socket);
    }
    ares_freeaddrinfo(found);
}

static void on_addresses(void *context, int status, int timeouts, unsigned char *reply, int length) {
    struct question *question = context;
    bool is_v4 = question == &question->query->questions[FAMILY_V4];
    struct hostent *found = NULL;
    if (status == ARES_SUCCESS)
        status = is_v4 ? ares_parse_a_reply(reply, length, &found, NULL, NULL)
                       : ares_parse_aaaa_reply(reply, length, &found, NULL, NULL);
    for (size_t i = 0; found && found->h_addr_list && found->h_addr_list[i]; i++) {
        union socket_address socket = {.any.sa_family = is_v4 ? AF_INET : AF_INET6};
        if (is_v4)
            memcpy(&socket.v4.sin_addr, found->h_addr_list[i], sizeof socket.v4.sin_addr);
        else
            memcpy(&socket.v6.sin6_addr, found->h_addr_list[i], sizeof socket.v6.sin6_addr);
        add_address(question->query, &socket);
    }
    if (found)
        ares_free_hostent(found);
    /* An alias of a name with no such address counts as a success. */
    question_finish(question, status == ARES_SUCCESS && !question->ips.count ? ARES_ENODATA : status);
}

static void on_records(void *context, int status, int timeouts, unsigned char *reply, int length) {
    struct question *question = context;
    struct dns_query *query = question->query;
    struct ares_srv_reply *found = NULL;
    if (status == ARES_SUCCESS)
        status = ares_parse_srv_reply(reply, length, &found);
    for (const struct ares_srv_reply *item = found; item; item = item->next) {
        query->records = memory_resize(query->records, query->record_count + 1, sizeof *query->records);
        struct service_record *record = &query->records[query->record_count++];
        *record =
            (struct service_record){.port = item->port, .priority = item->priority, .weight = item->weight};
        put_lower(record->target, slice_first(slice_of(item->host), sizeof record->target - 1));
    }
    ares_free_data(found);
    question_finish(question, status);
}

static void on_socket_state(void *context, ares_socket_t fd, int readable, int writable) {
    struct dns *dns = context;
    poller_set(&dns->poller, fd, readable, writable);
}

static void close_channels(struct dns *dns) {
    if (dns->hosts_file)
        ares_destroy(dns->hosts_file);
    if (dns->network)
        ares_destroy(dns->network);
    dns->hosts_file = dns->network = NULL;
    search_list_clear(&dns->search_list);
}

static int open_channels(struct dns *dns) {
    if (dns->network)
        return ARES_SUCCESS;
    char file_only[] = "f";
    char network_only[] = "b";
    struct ares_options options = {.lookups = file_only,
                                   .timeout = FIRST_TIMEOUT_MS,
                                   .tries = TRIES,
                                   .sock_state_cb = on_socket_state,
                                   .sock_state_cb_data = dns};
    int given = ARES_OPT_LOOKUPS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_SOCK_STATE_CB;
    int status = ares_init_options(&dns->hosts_file, &options, given);
    options.lookups = network_only;
    if (status == ARES_SUCCESS)
        status = ares_init_options(&dns->network, &options, given);
    if (status == ARES_SUCCESS && *dns->servers)
        status = ares_set_servers_ports_csv(dns->network, dns->servers);
    if (status == ARES_SUCCESS)
        search_list_read(&dns->search_list);
    else
        close_channels(dns);
    return status;
}

/* Returns false if the search list has no name left. */
static bool ask_for_next_name(struct dns *dns, struct dns_query *query) {
    char *name = search_list_name(&dns->search_list, query->name, query->names_asked++);
    if (!name)
        return false;
    query_forget_answers(query);
    list_remove(&query->link);
    list_append(&dns->asked, &query->link);
    query->name_digest = digest_text(0, name);
    query->unanswered = FAMILY_COUNT;
    ares_query(dns->network, name, ns_c_in, ns_t_a, on_addresses, &query->questions[FAMILY_V4]);
    ares_query(dns->network, name, ns_c_in, ns_t_aaaa, on_addresses, &query->questions[FAMILY_V6]);
    free(name);
    return true;
}

static void ask_for_host(struct dns *dns, struct dns_query *query) {
    struct ares_addrinfo_hints hints = {.ai_flags = ARES_AI_NOSORT, .ai_family = AF_UNSPEC};
    char *undotted = text_copy(query->name);
    char *last_dot = strrchr(undotted, '.');
    if (last_dot && !last_dot[1])
        *last_dot = '\0';
    /* It answers at once. */
    ares_getaddrinfo(dns->hosts_file, undotted, NULL, &hints, on_listed_addresses, query);
    free(undotted);
    query->name_digest = 0;
    if (query_has_addresses(query))
        query_finish(query);
    else
        ask_for_next_name(dns, query);
}

/* A failure ends the search, or a later domain's host would stand in for the right one. Some servers fail
 * every AAAA question, so that counts only for a name that has had such an address. */
static bool search_goes_on(const struct dns_query *query) {
    return query->names_asked && !query_has_addresses(query) &&
           is_absence(query->questions[FAMILY_V4].status) &&
           (is_absence(query->questions[FAMILY_V6].status) ||
            query->name_digest != query->addresses->name_digest ||
            !query->addresses->families[FAMILY_V6].count);
}

static void ask(struct dns *dns, struct dns_query *query) {
    query_forget_answers(query);
    query->names_asked = query->record_count = 0;
    list_append(&dns->asked, &query->link);
    query->unanswered = 1;
    int status = open_channels(dns);
    if (status != ARES_SUCCESS)
        question_finish(&query->questions[0], status);
    else if (query->addresses)
        ask_for_host(dns, query);
    else
        ares_search(dns->network, query->name, ns_c_in, ns_t_srv, on_records, &query->questions[0]);
    deadline_set(&dns->poller.timeout, 0);
}

/* An answer with no address at all changes nothing, and neither does a family whose question failed. */
static bool update_addresses(struct dns_query *query) {
    struct host_addresses *addresses = query->addresses;
    if (!query_has_addresses(query)) {
        addresses->problem = describe(query->questions[FAMILY_V4].status);
        return false;
    }
    bool changed = addresses->name_digest != query->name_digest;
    if (changed)
        host_addresses_clear(addresses);
    addresses->name_digest = query->name_digest;
    addresses->problem = NULL;
    for (enum family family = 0; family < FAMILY_COUNT; family++) {
        struct question *question = &query->questions[family];
        if (question->status == ARES_SUCCESS || is_absence(question->status))
            changed |= host_addresses_update(addresses, family, &question->ips);
    }
    /* The hosts file is always whole. */
    for (size_t family = 0; !query->names_asked && family < FAMILY_COUNT; family++)
        ip_list_clear(&addresses->missing[family]);
    return changed;
}

static void deliver(struct dns_query *query) {
    if (query->addresses) {
        query->on_host(query->context, update_addresses(query));
        return;
    }
    int status = query->questions[0].status;
    const char *problem = status == ARES_SUCCESS || is_absence(status) ? NULL : describe(status);
    query->on_service(query->context, problem, query->records, query->record_count);
}

static void on_ready(struct poller *poller, int fd, bool readable, bool writable) {
    struct dns *dns = CONTAINER_OF(poller, struct dns, poller);
    if (dns->network)
        ares_process_fd(dns->network, readable ? fd : ARES_SOCKET_BAD, writable ? fd : ARES_SOCKET_BAD);

    /* What the callbacks ask for waits for the next turn, even if it is answered at once. */
    struct list answered;
    list_move(&dns->answered, &answered);
    for (struct list *link; (link = list_pop(&answered));) {
        struct dns_query *query = CONTAINER_OF(link, struct dns_query, link);
        if (!query->is_cancelled && search_goes_on(query) && ask_for_next_name(dns, query))
            continue;
        if (!query->is_cancelled)
            deliver(query);
        query_free(query);
    }

    struct timeval wait;
    if (!list_is_empty(&dns->answered))
        deadline_set(&poller->timeout, 0);
    else if (list_is_empty(&dns->asked))
        close_channels(dns);
    else if (ares_timeout(dns->network, NULL, &wait))
        deadline_set(&poller->timeout, (uint64_t)(wait.tv_sec * 1000 + wait.tv_usec / 1000));
}

struct dns *dns_new(uv_loop_t *loop) {
    ares_library_init(ARES_LIB_INIT_ALL);
    struct dns *dns = memory_new(1, sizeof *dns);
    poller_init(&dns->poller, loop, on_ready);
    dns->servers = text_copy("");
    list_init(&dns->asked);
    list_init(&dns->answered);
    return dns;
}

void dns_use_servers(struct dns *dns, const struct address *servers, size_t count) {
    struct buffer list = {0};
    for (size_t i = 0; i < count; i++)
        buffer_format(&list, "%s%s", i ? "," : "", servers[i].text);
    if (!slice_equals(buffer_bytes(&list), slice_of(dns->servers))) {
        free(dns->servers);
        dns->servers = text_from_slice(buffer_bytes(&list));
        close_channels(dns);
        struct list interrupted;
        list_move(&dns->asked, &interrupted);
        for (struct list *link;
             (link = list_pop(&dns->answered));) /* These may be in the midst of a search. */
            list_append(&interrupted, link);
        for (struct list *link; (link = list_pop(&interrupted));)
            ask(dns, CONTAINER_OF(link, struct dns_query, link));
    }
    buffer_clear(&list);
}

void dns_free(struct dns *dns) {
    close_channels(dns);
    poller_close(&dns->poller);
    for (struct list *link; (link = list_pop(&dns->asked)) || (link = list_pop(&dns->answered));)
        query_free(CONTAINER_OF(link, struct dns_query, link));
    free(dns->servers);
    free(dns);
    ares_library_cleanup();
}

static struct dns_query *query_start(struct dns *dns, const char *name, struct dns_query wanted) {
    struct dns_query *query = memory_new(1, sizeof *query);
    *query = wanted;
    query->dns = dns;
    query->name = text_copy(name);
    ask(dns, query);
    return query;
}

struct dns_query *dns_find_host(struct dns *dns, const char *name, struct host_addresses *addresses,
                                void (*on_done)(void *context, bool changed), void *context) {
    return query_start(dns, name,
                       (struct dns_query){.addresses = addresses, .on_host = on_done, .context = context});
}

struct dns_query *dns_find_service(struct dns *dns, const char *name, service_callback *on_done,
                                   void *context) {
    return query_start(dns, name, (struct dns_query){.on_service = on_done, .context = context});
}

void dns_cancel(struct dns_query *query) {
    if (query)
        query->is_cancelled = true;
}
