#include "discovery/endpoint.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/memory.h"
#include "discovery/record.h"

enum {
    MAX_LINE_BYTES = 16 * KIB
};

const char *endpoint_choice(const struct endpoint *endpoint) {
    const struct discovery_config *options = source_options(endpoint->source);
    size_t count = options->addresses.count;
    return count ? options->addresses.items[endpoint->failures % count] : NULL;
}

/* Each round through the configured addresses takes the next of a hostname's own. */
static void on_resolved(void *context, bool changed) {
    struct endpoint *endpoint = context;
    const struct ip_list *v4 = &endpoint->found.families[FAMILY_V4];
    const struct ip_list *v6 = &endpoint->found.families[FAMILY_V6];
    endpoint->query = NULL;
    if (v4->count + v6->count == 0) {
        endpoint_fail(endpoint, "%s", endpoint->found.problem);
        return;
    }
    size_t round = endpoint->failures / LARGER(source_options(endpoint->source)->addresses.count, 1);
    size_t turn = round % (v4->count + v6->count);
    uint16_t port = endpoint->address.port;
    union socket_address socket = turn < v4->count
                                      ? socket_from_ip(FAMILY_V4, &v4->items[turn], port)
                                      : socket_from_ip(FAMILY_V6, &v6->items[turn - v4->count], port);
    struct address chosen;
    address_from_socket(&chosen, &socket);
    endpoint->on_found(endpoint, &chosen);
}

void endpoint_find(struct endpoint *endpoint, const char *host_and_port) {
    if (strcmp(endpoint->address.text, host_and_port) != 0)
        host_addresses_clear(&endpoint->found);
    const char *problem = address_parse(&endpoint->address, slice_of(host_and_port));
    if (problem) {
        endpoint_fail(endpoint, "%s", problem);
    } else if (endpoint->address.kind == ADDRESS_HOSTNAME) {
        char *name = text_format("%.*s", SLICE_FORMAT(address_host(&endpoint->address)));
        endpoint->query = dns_find_host(endpoint->source->dns, name, &endpoint->found, on_resolved, endpoint);
        free(name);
    } else {
        endpoint->on_found(endpoint, &endpoint->address);
    }
}

void endpoint_fail(struct endpoint *endpoint, const char *format, ...) {
    char message[SOURCE_ERROR_SIZE];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    endpoint->failures++;
    source_fail(endpoint->source, "%s: %s", endpoint->address.text, message);
}

void endpoint_close(struct endpoint *endpoint) {
    dns_cancel(endpoint->query);
    host_addresses_clear(&endpoint->found);
}

static const char *check_line(struct slice line) {
    for (size_t i = 0; i < line.length; i++)
        if (iscntrl((unsigned char)line.data[i]))
            return "it must hold one line of UTF-8 text";
    if (!is_text(line))
        return "it must hold one line of UTF-8 text";
    return line.length ? NULL : "it is empty";
}

char *source_read_line(struct source *source, const char *path) {
    char bytes[MAX_LINE_BYTES + 1];
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    ssize_t length = fd < 0 ? -1 : read(fd, bytes, sizeof bytes);
    const char *problem = length < 0 ? strerror(errno) : NULL;
    if (fd >= 0)
        close(fd);
    struct slice line = strip_value((struct slice){bytes, (size_t)LARGER(length, 0)});
    if (!problem)
        problem = length > MAX_LINE_BYTES ? "it is larger than 16 KiB" : check_line(line);
    if (!problem)
        return text_format("%.*s", SLICE_FORMAT(line));
    source_fail(source, "cannot use %s: %s", path, problem);
    return NULL;
}
