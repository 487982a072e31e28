/* The header with which a proxy in front names the client: versions 1 and 2 of HAProxy's PROXY protocol. */
#pragma once

#include "base/address.h"

/* Returns what is wrong with the header at the start of `input`, or NULL. Once the header is whole, sets
 * `*used` to its length, and `*client` too unless the header names no IP address. */
const char *proxy_protocol_parse(struct slice input, struct ip *client, size_t *used);
