/* Takes a request's key from the first of a pool's sources that is present. */
#pragma once

#include "base/buffer.h"
#include "config/config.h"
#include "http/message.h"
#include "pool/pin.h"
#include "pool/prompt.h"

enum { JSON_BODY_MAX = 16 * MIB };

struct key_input {
    const struct head *head;
    const struct ip *client;
    /* The whole body, decoded, or an empty one if it is too long. NULL while it has not been read. */
    const struct slice *body;
};

struct key {
    struct buffer bytes;  /* Empty for a keyless request. */
    struct prompt prompt; /* Under `prefix`, for a key from the body. `bytes` is then a digest of it. */
    const struct key_part *sticky; /* The sticky cookie that is in it, or NULL. */
    bool pins;                     /* That cookie is the whole key. */
    bool is_issued;                /* It was made up for this request, and the response must set it. */
    char cookie[PIN_LENGTH];       /* What the response sets. */
};

/* Returns false, with `key` still empty, if the answer depends on a body that has not been read. */
bool key_extract(struct key *key, const struct pool_config *pool, const struct key_input *input);
void key_clear(struct key *key);
