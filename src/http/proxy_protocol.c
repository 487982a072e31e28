#include "http/proxy_protocol.h"

enum { TEXT_MAX = 107, BINARY_FIXED = 16 };
enum { COMMAND_LOCAL = 0x20, COMMAND_PROXY = 0x21 };
enum { FAMILY_IPV4 = 1, FAMILY_IPV6 = 2, FAMILY_UNIX = 3, TRANSPORT_LAST = 2 };

static bool take_ip(struct slice *line, bool is_v6, struct ip *ip) {
    struct slice word = slice_split(line, ' ');
    return ip_parse(ip, word) && is_v6 == (memchr(word.data, ':', word.length) != NULL);
}

static bool is_port(struct slice word) {
    uint64_t port;
    return slice_to_number(word, &port) && port <= UINT16_MAX;
}

/* "PROXY TCP4 client server client-port server-port" */
static const char *parse_text(struct slice input, struct ip *client, size_t *used) {
    const char *newline = memchr(input.data, '\n', slice_first(input, TEXT_MAX).length);
    if (!newline)
        return input.length < TEXT_MAX ? NULL : "the PROXY line is too long";
    if (newline[-1] != '\r')
        return "the PROXY line does not end in CRLF";

    struct slice line = slice_between(input.data, newline - 1);
    slice_split(&line, ' ');
    struct slice family = slice_split(&line, ' ');
    if (!slice_equals(family, SLICE("UNKNOWN"))) {
        bool is_v6 = slice_equals(family, SLICE("TCP6"));
        struct ip source, destination;
        if ((!is_v6 && !slice_equals(family, SLICE("TCP4"))) || !take_ip(&line, is_v6, &source) ||
            !take_ip(&line, is_v6, &destination) || !is_port(slice_split(&line, ' ')) || !is_port(line))
            return "the PROXY line does not have two addresses and two ports of one family";
        *client = source;
    }
    *used = (size_t)(newline + 1 - input.data);
    return NULL;
}

/* The signature, then a command, a family and transport, a length, and that many bytes. */
static const char *parse_binary(struct slice input, struct ip *client, size_t *used) {
    if (input.length < BINARY_FIXED)
        return NULL;
    const uint8_t *bytes = (const uint8_t *)input.data;
    unsigned command = bytes[12], family = command == COMMAND_LOCAL ? 0 : bytes[13] >> 4;
    size_t length = (size_t)bytes[14] << 8 | bytes[15];
    if (command != COMMAND_LOCAL &&
        (command != COMMAND_PROXY || family > FAMILY_UNIX || (bytes[13] & 15) > TRANSPORT_LAST))
        return "the PROXY header has an unknown version, command or family";
    if ((family == FAMILY_IPV4 && length < 12) || (family == FAMILY_IPV6 && length < 36))
        return "the PROXY header is too short for its addresses";
    if (input.length < BINARY_FIXED + length)
        return NULL;

    if (family == FAMILY_IPV4)
        *client = ip_from_v4(bytes + BINARY_FIXED);
    else if (family == FAMILY_IPV6)
        memcpy(client->bytes, bytes + BINARY_FIXED, sizeof client->bytes);
    *used = BINARY_FIXED + length;
    return NULL;
}

const char *proxy_protocol_parse(struct slice input, struct ip *client, size_t *used) {
    struct slice text = SLICE("PROXY "), binary = SLICE("\r\n\r\n\0\r\nQUIT\n");
    if (slice_starts_with(input, text))
        return parse_text(input, client, used);
    if (slice_starts_with(input, binary))
        return parse_binary(input, client, used);
    bool too_soon = slice_starts_with(text, input) || slice_starts_with(binary, input);
    return too_soon ? NULL : "it does not start with a PROXY header";
}
