/* Keys from a JSON body. */
#pragma once

#include "base/buffer.h"

/* Set `text` and zero the rest. It is parsed once, when a value is first asked for. A thread may use only
 * one at a time. */
struct json_body {
    struct slice text;
    bool parsed, valid;
};

/* Appends the value at an RFC 6901 pointer: a string's text, or compact JSON; with a `limit`, at most that
 * many bytes. It appends nothing for null, a missing value, or a body that is not JSON. */
void json_key_add(struct buffer *key, struct json_body *body, struct slice pointer, size_t limit);
