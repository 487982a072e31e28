#include "discovery/addresses.h"

#include "base/json.h"
#include "base/memory.h"

union socket_address socket_from_ip(enum family family, const struct ip *ip, uint16_t port) {
    union socket_address socket = {0};
    if (family == FAMILY_V4) {
        socket.v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
        memcpy(&socket.v4.sin_addr, &ip->bytes[12], sizeof socket.v4.sin_addr);
    } else {
        socket.v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(port)};
        memcpy(&socket.v6.sin6_addr, ip->bytes, sizeof socket.v6.sin6_addr);
    }
    return socket;
}

void ip_list_add(struct ip_list *list, struct known_ip item) {
    list->items = memory_resize(list->items, list->count + 1, sizeof *list->items);
    list->items[list->count++] = item;
}

void ip_list_clear(struct ip_list *list) {
    free(list->items);
    *list = (struct ip_list){0};
}

static int compare_ips(const void *a, const void *b) {
    return memcmp(&((const struct known_ip *)a)->ip, &((const struct known_ip *)b)->ip, sizeof(struct ip));
}

static void ip_list_sort(struct ip_list *list) {
    if (!list->count)
        return;
    qsort(list->items, list->count, sizeof *list->items, compare_ips);
    size_t kept = 1;
    for (size_t i = 1; i < list->count; i++)
        if (compare_ips(&list->items[kept - 1], &list->items[i]) != 0)
            list->items[kept++] = list->items[i];
    list->count = kept;
}

static void add_missing(struct ip_list *missing, const struct ip_list *earlier,
                        const struct ip_list *answer) {
    for (size_t i = 0; answer->count && i < earlier->count; i++) {
        struct known_ip item = earlier->items[i];
        if (++item.misses <= REMEMBERED_LOOKUPS &&
            !bsearch(&item, answer->items, answer->count, sizeof item, compare_ips))
            ip_list_add(missing, item);
    }
}

bool host_addresses_update(struct host_addresses *addresses, enum family family, struct ip_list *answer) {
    struct ip_list *last = &addresses->families[family], *was_missing = &addresses->missing[family];
    struct ip_list missing = {0};
    ip_list_sort(answer);
    add_missing(&missing, last, answer);
    add_missing(&missing, was_missing, answer);
    ip_list_sort(&missing);
    bool changed = answer->count != last->count || missing.count || was_missing->count;
    ip_list_clear(last);
    ip_list_clear(was_missing);
    *last = *answer;
    *was_missing = missing;
    *answer = (struct ip_list){0};
    return changed;
}

void host_addresses_clear(struct host_addresses *addresses) {
    for (size_t family = 0; family < FAMILY_COUNT; family++) {
        ip_list_clear(&addresses->families[family]);
        ip_list_clear(&addresses->missing[family]);
    }
    addresses->problem = NULL;
}

static void record_list(json_t *records, const struct ip_list *list, size_t family) {
    for (size_t i = 0; i < list->count; i++) {
        const struct known_ip *known = &list->items[i];
        char text[IP_TEXT_SIZE];
        json_array_append_new(records, json_pack("{so sb si}", "ip",
                                                 bytes_json(slice_between(text, put_ip(text, &known->ip))),
                                                 "is_v6", family == FAMILY_V6, "misses", known->misses));
    }
}

json_t *host_addresses_record(const struct host_addresses *addresses) {
    json_t *ips = json_array();
    for (size_t family = 0; family < FAMILY_COUNT; family++) {
        record_list(ips, &addresses->families[family], family);
        record_list(ips, &addresses->missing[family], family);
    }
    return json_pack("{so sI}", "ips", ips, "name_digest", (json_int_t)addresses->name_digest);
}

void host_addresses_restore(struct host_addresses *addresses, const json_t *record) {
    const json_t *ips = json_object_get(record, "ips");
    addresses->name_digest = count_at(record, "name_digest");
    for (size_t i = 0; i < json_array_size(ips); i++) {
        const json_t *each = json_array_get(ips, i);
        struct known_ip known = {.misses = (unsigned)count_at(each, "misses")};
        struct ip_list *lists = known.misses ? addresses->missing : addresses->families;
        if (ip_parse(&known.ip, slice_of(text_at(each, "ip"))))
            ip_list_add(&lists[flag_at(each, "is_v6") ? FAMILY_V6 : FAMILY_V4], known);
    }
}
