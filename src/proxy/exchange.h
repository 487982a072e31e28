#pragma once

#include "proxy/proxy.h"

/* Takes the stream and sees its request through. The exchange frees itself. */
void exchange_start(struct proxy *proxy, struct stream *stream, const struct client *client);
