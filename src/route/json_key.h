/* Keys and prompts from a JSON body. */
#pragma once

#include "base/buffer.h"

/* Set `text` and zero the rest. It is parsed once, when a value is first asked for. A thread may use only
 * one at a time. */
struct json_body {
    struct slice text;
    bool parsed, valid;
};

/* Both append the value at an RFC 6901 pointer; with a `limit`, at most that many bytes. They append nothing
 * for null, a missing value, or a body that is not JSON. The second also adds to `item_ends` the length that
 * `text` has after each item of an array, as a uint32_t. */
void json_key_add(struct buffer *key, struct json_body *body, struct slice pointer, size_t limit);
void json_prompt_add(struct buffer *text, struct buffer *item_ends, struct json_body *body,
                     struct slice pointer, size_t limit);

bool json_body_has_true(struct json_body *body, struct slice pointer);
