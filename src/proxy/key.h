/* Takes a request's key from the first of a pool's sources that is present. */
#pragma once

#include "base/buffer.h"
#include "config/config.h"
#include "http/message.h"

enum { JSON_BODY_MAX = MIB, STICKY_VALUE_LENGTH = 32 };

struct key_input {
    const struct head *head;
    const struct ip *client;
    /* The whole body, or an empty one if it is too long. NULL while it has not been read. */
    const struct slice *body;
};

struct key {
    struct buffer bytes; /* Empty for a keyless request. */
    /* A cookie that was made up for this request, and that the response must set. */
    const struct key_part *issued;
    char issued_value[STICKY_VALUE_LENGTH];
};

/* Returns false, with `key` still empty, if the answer depends on a body that has not been read. */
bool key_extract(struct key *key, const struct pool_config *pool, const struct key_input *input);
