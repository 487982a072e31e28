#include "discovery/rotation.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/text.h"

const char *rotation_current(const struct rotation *rotation) {
    const struct discovery_config *options = source_options(rotation->source);
    size_t count = options->addresses.count;
    return count ? options->addresses.items[rotation->failures % count] : NULL;
}

/* Each round through the configured addresses takes the next of a hostname's own. */
static void on_resolved(void *context, bool changed) {
    struct rotation *rotation = context;
    const struct ip_list *v4 = &rotation->found.families[FAMILY_V4];
    const struct ip_list *v6 = &rotation->found.families[FAMILY_V6];
    rotation->query = NULL;
    if (v4->count + v6->count == 0) {
        rotation_fail(rotation, "%s", rotation->found.problem);
        return;
    }
    size_t round = rotation->failures / LARGER(source_options(rotation->source)->addresses.count, 1);
    size_t turn = round % (v4->count + v6->count);
    uint16_t port = rotation->address.port;
    union socket_address socket = turn < v4->count
                                      ? socket_from_ip(FAMILY_V4, &v4->items[turn].ip, port)
                                      : socket_from_ip(FAMILY_V6, &v6->items[turn - v4->count].ip, port);
    struct address chosen;
    address_from_socket(&chosen, &socket);
    rotation->on_found(rotation, &chosen);
}

void rotation_resolve(struct rotation *rotation, const char *host_and_port) {
    if (strcmp(rotation->address.text, host_and_port) != 0)
        host_addresses_clear(&rotation->found);
    const char *problem = address_parse(&rotation->address, slice_of(host_and_port));
    if (problem) {
        rotation_fail(rotation, "%s", problem);
    } else if (rotation->address.kind == ADDRESS_HOSTNAME) {
        char *name = text_from_slice(address_host(&rotation->address));
        rotation->query = dns_find_host(rotation->source->dns, name, &rotation->found, on_resolved, rotation);
        free(name);
    } else {
        rotation->on_found(rotation, &rotation->address);
    }
}

void rotation_fail(struct rotation *rotation, const char *format, ...) {
    char message[SOURCE_ERROR_SIZE];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    rotation->failures++;
    source_fail(rotation->source, "%s: %s", rotation->address.text, message);
}

void rotation_close(struct rotation *rotation) {
    dns_cancel(rotation->query);
    host_addresses_clear(&rotation->found);
}
