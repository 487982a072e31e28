#include "discovery/listing.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"

static const char *check_name(struct slice name) {
    if (name.length >= MEMBER_NAME_SIZE)
        return "its name is too long";
    if (has_control_character(name))
        return "its name has a control character";
    return is_utf8(name) ? NULL : "its name is not UTF-8";
}

const char *listing_add(struct listing *listing, struct slice name, struct slice address, double weight) {
    struct member_config member = {.weight = weight};
    const char *problem = address_parse(&member.address, address);
    if (problem)
        return problem;
    if (member.address.kind == ADDRESS_ANY)
        return "the host is missing; write host:port";
    /* Or whoever can write to the registry could reach any socket on this machine. */
    if (member.address.kind == ADDRESS_UNIX)
        return "a registry may not name a Unix socket";
    problem = check_name(name);
    if (problem)
        return problem;
    put_slice(member.name, name.length ? name : slice_of(member.address.text));
    listing_append(listing, &member);
    return NULL;
}

const char *listing_add_host(struct listing *listing, const char *name, const char *host, int64_t port,
                             double weight) {
    bool is_bare_v6 = strchr(host, ':') && host[0] != '[';
    char *address = text_format(is_bare_v6 ? "[%s]:%" PRId64 : "%s:%" PRId64, host, port);
    const char *problem = listing_add(listing, slice_of(name), slice_of(address), weight);
    free(address);
    return problem;
}

void listing_append(struct listing *listing, const struct member_config *member) {
    if (listing->count > RINGWAY_MAX_MEMBERS) { /* It is already sure to be refused. */
        listing->is_overfull = true;
        return;
    }
    if (listing->count == listing->capacity) {
        listing->capacity = LARGER(2 * listing->capacity, 8);
        listing->items = memory_resize(listing->items, listing->capacity, sizeof *listing->items);
    }
    listing->items[listing->count++] = *member;
}

void listing_skip(struct listing *listing, struct slice name, const char *why) {
    if (listing->skipped++ == 0)
        snprintf(listing->first_skip, sizeof listing->first_skip, "%.*s: %s",
                 SLICE_FORMAT(slice_first(name, MEMBER_NAME_SIZE)), why);
}

static int compare_members(const void *left, const void *right) {
    const struct member_config *a = left;
    const struct member_config *b = right;
    int order = strcmp(a->name, b->name);
    /* A pod that replaces one of its name may be listed while that one still drains. */
    if (!order)
        order = a->drain - b->drain;
    /* A pod with both families is listed twice, and '[' sorts after the digits, so IPv4 wins. */
    if (!order)
        order = strcmp(a->address.text, b->address.text);
    return order ? order : (a->weight < b->weight) - (a->weight > b->weight);
}

static bool is_placeable(struct listing *listing, const struct ringway_options *placement,
                         const struct member_config *member) {
    struct ringway_error error;
    struct ringway_member alone = {.name = member->name, .weight = member->weight};
    if (ringway_validate(placement, &alone, 1, &error))
        return true;
    listing_skip(listing, slice_of(member->name), error.message);
    return false;
}

void listing_finish(struct listing *listing, const struct ringway_options *placement) {
    if (listing->count)
        qsort(listing->items, listing->count, sizeof *listing->items, compare_members);
    size_t kept = 0;
    for (size_t i = 0; i < listing->count; i++) {
        bool is_repeat = kept && strcmp(listing->items[kept - 1].name, listing->items[i].name) == 0;
        if (!is_repeat && is_placeable(listing, placement, &listing->items[i]))
            listing->items[kept++] = listing->items[i];
    }
    listing->count = kept;
}

bool member_config_equals(const struct member_config *a, const struct member_config *b) {
    return strcmp(a->name, b->name) == 0 && strcmp(a->address.text, b->address.text) == 0 &&
           a->weight == b->weight && a->drain == b->drain && a->backup == b->backup;
}

bool listing_equals(const struct listing *a, const struct listing *b) {
    bool equal = a->count == b->count && a->hostnames_are_absolute == b->hostnames_are_absolute;
    for (size_t i = 0; equal && i < a->count; i++)
        equal = member_config_equals(&a->items[i], &b->items[i]);
    return equal;
}

void listing_clear(struct listing *listing) {
    free(listing->items);
    *listing = (struct listing){0};
}

json_t *listing_record(const struct listing *listing) {
    json_t *items = json_array();
    FOR_EACH(member, *listing)
        json_array_append_new(items, json_pack("{ss ss sf sb sb}", "name", member->name, "address",
                                               member->address.text, "weight", member->weight, "drain",
                                               member->drain, "backup", member->backup));
    return json_pack("{so sb}", "items", items, "hostnames_are_absolute", listing->hostnames_are_absolute);
}

void listing_restore(struct listing *listing, const json_t *record) {
    const json_t *items = json_object_get(record, "items");
    listing->hostnames_are_absolute = flag_at(record, "hostnames_are_absolute");
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        struct member_config member = {.weight = number_at(item, "weight"),
                                       .drain = flag_at(item, "drain"),
                                       .backup = flag_at(item, "backup")};
        snprintf(member.name, sizeof member.name, "%s", text_at(item, "name"));
        if (!address_parse(&member.address, slice_of(text_at(item, "address"))))
            listing_append(listing, &member);
    }
}

const char *room_take(struct room *room, const struct pool_config *pool, double weight) {
    uint64_t points = ringway_points(&pool->placement, weight);
    if (!room->members)
        return "65,535 backends";
    if (points > room->points)
        return "2^25 ring points (lower vnodes or the weights)";
    room->members--;
    room->points -= points;
    return NULL;
}
