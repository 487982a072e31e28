#include "base/address.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stddef.h>

static const uint8_t mapped_prefix[12] = {[10] = 0xff, [11] = 0xff};

static bool parse_family(int family, struct slice text, void *out) {
    char terminated[IP_TEXT_SIZE];
    if (text.length >= sizeof terminated || memchr(text.data, '\0', text.length))
        return false;
    *put_slice(terminated, text) = '\0';
    return inet_pton(family, terminated, out) == 1;
}

static bool remove_prefix(struct slice *text, struct slice prefix) {
    bool found = slice_equals_nocase(slice_first(*text, prefix.length), prefix);
    if (found)
        *text = slice_after(*text, prefix.length);
    return found;
}

static const char *parse_unix(struct address *address, struct slice path) {
    if (!path.length || memchr(path.data, '\0', path.length))
        return "the socket's path is missing; write unix:/path";
    if (path.length >= sizeof address->socket.local.sun_path)
        return "a socket's path may have at most 107 bytes";
    address->kind = ADDRESS_UNIX;
    address->socket.local.sun_family = AF_UNIX;
    put_slice(address->socket.local.sun_path, path);
    return NULL;
}

static const char *check_hostname(struct slice host) {
    bool numeric = true;
    for (size_t i = 0; i < host.length; i++) {
        char c = host.data[i];
        if (c == ':')
            return "an IPv6 address needs brackets; write [address]:port";
        if (!isalnum((unsigned char)c) && c != '-' && c != '_' && c != '.')
            return "a hostname has only letters, digits, '-', '_' and '.'";
        if (c == '.' && (i == 0 || host.data[i - 1] == '.'))
            return "a part of the host is empty";
        numeric &= isdigit((unsigned char)c) || c == '.';
    }
    return numeric ? "an IPv4 address is four numbers from 0 to 255, without leading zeros" : NULL;
}

static const char *parse_host(struct address *address, struct slice host) {
    union socket_address *socket = &address->socket;
    if (!host.length || host.data[0] == '[') {
        address->kind = host.length ? ADDRESS_IP : ADDRESS_ANY;
        socket->v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(address->port)};
        if (host.length && (host.length < 2 || slice_end(host)[-1] != ']' ||
                            !parse_family(AF_INET6, address_host(address), &socket->v6.sin6_addr)))
            return "the IPv6 address is not valid; write [address]:port";
    } else if (parse_family(AF_INET, host, &socket->v4.sin_addr)) {
        address->kind = ADDRESS_IP;
        socket->v4.sin_family = AF_INET;
        socket->v4.sin_port = htons(address->port);
    } else {
        address->kind = ADDRESS_HOSTNAME;
        return check_hostname(host);
    }
    return NULL;
}

const char *address_parse(struct address *address, struct slice text) {
    *address = (struct address){0};
    text = slice_trim(text);
    if (remove_prefix(&text, SLICE("https://")))
        return "write host:port without https://, and turn TLS on with the tls option";
    remove_prefix(&text, SLICE("http://"));
    if (text.length && slice_end(text)[-1] == '/')
        text.length--;
    if (text.length >= sizeof address->text)
        return "it is too long for an address";
    put_slice(address->text, text);

    if (remove_prefix(&text, SLICE("unix:")))
        return parse_unix(address, text);
    if (memchr(text.data, '/', text.length))
        return "an address has no path; write host:port, or unix:/path for a socket";
    const char *colon = memrchr(text.data, ':', text.length);
    if (!colon || slice_end(text)[-1] == ']')
        return "the port is missing; write host:port";
    uint64_t port;
    if (!slice_to_number(slice_between(colon + 1, slice_end(text)), &port) || port < 1 || port > UINT16_MAX)
        return "the port must be a number from 1 to 65535";
    address->port = (uint16_t)port;
    return parse_host(address, slice_between(text.data, colon));
}

void address_from_socket(struct address *address, const union socket_address *socket) {
    *address = (struct address){.kind = ADDRESS_IP, .socket = *socket};
    char *out = address->text;
    if (socket->any.sa_family == AF_UNIX) {
        const char *path = socket->local.sun_path;
        address->kind = ADDRESS_UNIX;
        put_slice(put_slice(out, SLICE("unix:")),
                  (struct slice){path, strnlen(path, sizeof socket->local.sun_path)});
        return;
    }
    struct ip ip = ip_from_socket(socket);
    bool bracketed = memcmp(ip.bytes, mapped_prefix, sizeof mapped_prefix) != 0;
    address->port = ntohs(socket->any.sa_family == AF_INET ? socket->v4.sin_port : socket->v6.sin6_port);
    out = put_ip(put_slice(out, bracketed ? SLICE("[") : SLICE_EMPTY), &ip);
    put_decimal(put_slice(out, bracketed ? SLICE("]:") : SLICE(":")), address->port);
}

struct slice address_host(const struct address *address) {
    if (address->kind == ADDRESS_UNIX)
        return SLICE_EMPTY;
    bool bracketed = address->text[0] == '[';
    return slice_between(address->text + bracketed, strrchr(address->text, ':') - bracketed);
}

socklen_t socket_address_length(const union socket_address *socket) {
    switch (socket->any.sa_family) {
    case AF_INET:
        return sizeof socket->v4;
    case AF_INET6:
        return sizeof socket->v6;
    default:
        return sizeof socket->local;
    }
}

bool socket_address_equals(const union socket_address *a, const union socket_address *b) {
    if (a->any.sa_family != b->any.sa_family)
        return false;
    switch (a->any.sa_family) {
    case AF_INET:
        return a->v4.sin_port == b->v4.sin_port && a->v4.sin_addr.s_addr == b->v4.sin_addr.s_addr;
    case AF_INET6:
        return a->v6.sin6_port == b->v6.sin6_port && IN6_ARE_ADDR_EQUAL(&a->v6.sin6_addr, &b->v6.sin6_addr);
    default:
        return strncmp(a->local.sun_path, b->local.sun_path, sizeof a->local.sun_path) == 0;
    }
}

struct ip ip_from_v4(const void *four_bytes) {
    struct ip ip;
    memcpy(ip.bytes, mapped_prefix, sizeof mapped_prefix);
    memcpy(ip.bytes + sizeof mapped_prefix, four_bytes, 4);
    return ip;
}

struct ip ip_from_socket(const union socket_address *socket) {
    if (socket->any.sa_family == AF_INET)
        return ip_from_v4(&socket->v4.sin_addr);
    if (socket->any.sa_family != AF_INET6)
        return ip_from_v4((uint8_t[]){127, 0, 0, 1});
    struct ip ip;
    memcpy(ip.bytes, &socket->v6.sin6_addr, sizeof ip.bytes);
    return ip;
}

bool ip_parse(struct ip *ip, struct slice text) {
    uint8_t v4[4];
    if (!parse_family(AF_INET, text, v4))
        return parse_family(AF_INET6, text, ip->bytes);
    *ip = ip_from_v4(v4);
    return true;
}

struct ip ip_first_bits(const struct ip *ip, unsigned count) {
    struct ip first = {0};
    memcpy(first.bytes, ip->bytes, count / 8);
    if (count % 8)
        first.bytes[count / 8] = ip->bytes[count / 8] & (uint8_t)(0xff00 >> count % 8);
    return first;
}

bool ip_is_v4(const struct ip *ip) {
    return memcmp(ip->bytes, mapped_prefix, sizeof mapped_prefix) == 0;
}

bool ip_is_loopback(const struct ip *ip) {
    return ip_is_v4(ip) ? ip->bytes[12] == 127 : memcmp(ip->bytes, &in6addr_loopback, sizeof ip->bytes) == 0;
}

char *put_ip(char *out, const struct ip *ip) {
    if (!ip_is_v4(ip))
        return out + strlen(inet_ntop(AF_INET6, ip->bytes, out, IP_TEXT_SIZE));
    /* This runs for every request, and inet_ntop() goes through sprintf(). */
    for (size_t i = 12; i < 15; i++)
        out = put_slice(put_decimal(out, ip->bytes[i]), SLICE("."));
    return put_decimal(out, ip->bytes[15]);
}

bool cidr_parse(struct cidr *cidr, struct slice text) {
    text = slice_trim(text);
    bool has_prefix = memchr(text.data, '/', text.length);
    struct slice base = slice_split(&text, '/');
    uint64_t width = memchr(base.data, ':', base.length) ? 128 : 32;
    uint64_t bits = width;
    if (!ip_parse(&cidr->base, base) || (has_prefix && !slice_to_number(text, &bits)) || bits > width)
        return false;
    cidr->prefix_bits = (unsigned)(128 - width + bits);
    return true;
}

bool cidr_contains(const struct cidr *cidr, const struct ip *ip) {
    size_t whole = cidr->prefix_bits / 8;
    unsigned rest = cidr->prefix_bits % 8;
    return memcmp(cidr->base.bytes, ip->bytes, whole) == 0 &&
           (rest == 0 || (cidr->base.bytes[whole] ^ ip->bytes[whole]) >> (8 - rest) == 0);
}
