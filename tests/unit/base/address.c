#include "base/address.h"
#include "base/macros.h"
#include "suite.h"

START_TEST(addresses_are_read_as_users_write_them) {
    static const struct {
        const char *written, *text, *host;
        enum address_kind kind;
    } cases[] = {
        {"10.0.0.1:80", "10.0.0.1:80", "10.0.0.1", ADDRESS_IP},
        {" HTTP://cache-1.internal:80/ ", "cache-1.internal:80", "cache-1.internal", ADDRESS_HOSTNAME},
        {"[::1]:80", "[::1]:80", "::1", ADDRESS_IP},
        {":80", ":80", "", ADDRESS_ANY},
        {"unix:/run/a:b", "unix:/run/a:b", "", ADDRESS_UNIX},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct address address;
        ck_assert_ptr_null(address_parse(&address, slice_of(cases[i].written)));
        ck_assert_str_eq(address.text, cases[i].text);
        ck_assert_int_eq(address.kind, cases[i].kind);
        ck_assert(slice_equals(address_host(&address), slice_of(cases[i].host)));
    }
}

START_TEST(a_bad_address_is_explained) {
    static const char *const cases[][2] = {
        {"10.0.0.1", "port is missing"}, {"[::1]", "port is missing"},
        {"a:0", "1 to 65535"},           {"a:65536", "1 to 65535"},
        {"::1:80", "brackets"},          {"[:80", "IPv6"},
        {"10.0.0.256:80", "IPv4"},       {"10.1:80", "IPv4"},
        {"a b:80", "hostname"},          {"a..b:80", "empty"},
        {"a:80/x", "no path"},           {"https://a:443", "tls"},
        {"unix:", "path is missing"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *fault = address_parse(&(struct address){0}, slice_of(cases[i][0]));
        ck_assert_msg(fault && strstr(fault, cases[i][1]), "%s: %s", cases[i][0], fault);
    }
}

static bool contains(const char *range, const char *text) {
    struct cidr cidr;
    struct ip ip;
    ck_assert(cidr_parse(&cidr, slice_of(range)) && ip_parse(&ip, slice_of(text)));
    return cidr_contains(&cidr, &ip);
}

START_TEST(a_range_ends_where_its_prefix_says) {
    ck_assert(contains("172.16.0.0/12", "172.31.255.255") && !contains("172.16.0.0/12", "172.32.0.0"));
    ck_assert(contains("10.0.0.1", "::ffff:10.0.0.1") && !contains("10.0.0.1", "10.0.0.2"));
    ck_assert(contains("0.0.0.0/0", "1.2.3.4") && !contains("0.0.0.0/0", "::1"));
    ck_assert(contains("fc00::/7", "fd12::1") && !contains("fc00::/7", "fe00::1"));
    ck_assert(!cidr_parse(&(struct cidr){0}, SLICE("10.0.0.0/33")) &&
              !cidr_parse(&(struct cidr){0}, SLICE("10.0.0.0/")));
}

RUN_TESTS("address", addresses_are_read_as_users_write_them, a_bad_address_is_explained,
          a_range_ends_where_its_prefix_says)
