/* What is known of a hostname's addresses, from one lookup to the next. */
#pragma once

#include <jansson.h>

#include "base/address.h"

/* Some DNS services give a changing few of a name's records. One that an answer leaves out is remembered for
 * this many lookups, so that a backend that is still healthy can keep its keys. */
enum { REMEMBERED_LOOKUPS = 6 };

enum family { FAMILY_V4, FAMILY_V6, FAMILY_COUNT };

union socket_address socket_from_ip(enum family family, const struct ip *ip, uint16_t port);

struct ip_list {
    struct known_ip {
        struct ip ip;
        unsigned misses; /* Lookups in a row that have left it out. */
    } * items;
    size_t count;
};

void ip_list_add(struct ip_list *list, struct known_ip item);
void ip_list_clear(struct ip_list *list);

/* A zeroed one has no address. Its lists are sorted and distinct. */
struct host_addresses {
    struct ip_list families[FAMILY_COUNT]; /* The last good answer. */
    struct ip_list missing[FAMILY_COUNT];  /* From earlier answers, and still remembered. */
    uint64_t name_digest;                  /* Of the name that had them, with its search domain. */
    const char *problem;                   /* Why the last lookup gave nothing, as static text, or NULL. */
};

/* Takes over `answer`. Returns whether anything changed, as it does while any address is missing. */
bool host_addresses_update(struct host_addresses *addresses, enum family family, struct ip_list *answer);
void host_addresses_clear(struct host_addresses *addresses);
/* For an upgrade. Only one with no address yet may be restored. */
json_t *host_addresses_record(const struct host_addresses *addresses);
void host_addresses_restore(struct host_addresses *addresses, const json_t *record);
