/* Addresses as users write them and as sockets want them. Nothing here resolves a name. */
#pragma once

#include <netinet/in.h>
#include <sys/un.h>

#include "base/slice.h"

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_un local;
};

enum address_kind {
    ADDRESS_IP,
    ADDRESS_UNIX,
    ADDRESS_HOSTNAME,
    ADDRESS_ANY, /* ":8080": every IPv4 and IPv6 address. */
};

enum { ADDRESS_TEXT_SIZE = 264, IP_TEXT_SIZE = INET6_ADDRSTRLEN };

struct address {
    enum address_kind kind;
    uint16_t port;
    union socket_address socket;  /* Unset for a hostname. */
    char text[ADDRESS_TEXT_SIZE]; /* As written, less blanks, "http://" and a trailing "/". */
};

/* Reads `host:port`, `[v6]:port`, `:port` or `unix:/path`. Returns NULL, or what is wrong and the fix. */
const char *address_parse(struct address *address, struct slice text);
void address_from_socket(struct address *address, const union socket_address *socket);
/* Without port or brackets. Empty for a Unix socket. */
struct slice address_host(const struct address *address);

socklen_t socket_address_length(const union socket_address *socket);
bool socket_address_equals(const union socket_address *a, const union socket_address *b);

/* An IPv6 address, or an IPv4 one mapped into it. The peer of a Unix socket counts as 127.0.0.1. */
struct ip {
    uint8_t bytes[16];
};

struct cidr {
    struct ip base;
    unsigned prefix_bits; /* Out of 128, also for IPv4. */
};

struct ip ip_from_v4(const void *four_bytes);
struct ip ip_from_socket(const union socket_address *socket);
bool ip_parse(struct ip *ip, struct slice text);
bool ip_is_v4(const struct ip *ip);
/* The address with all but its first bits set to zero. */
struct ip ip_first_bits(const struct ip *ip, unsigned count);
bool ip_is_loopback(const struct ip *ip);
/* Needs IP_TEXT_SIZE bytes. A mapped address is written as IPv4. */
char *put_ip(char *out, const struct ip *ip);

/* Reads `10.0.0.0/8`, `fd00::/8` or a single address. */
bool cidr_parse(struct cidr *cidr, struct slice text);
bool cidr_contains(const struct cidr *cidr, const struct ip *ip);
