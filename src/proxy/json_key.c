#include "proxy/json_key.h"

#include <jansson.h>

static json_t *child(const json_t *parent, struct slice token) {
    uint64_t index;
    if (json_is_array(parent)) {
        bool is_index = slice_to_number(token, &index) && (token.length == 1 || token.data[0] != '0');
        return is_index ? json_array_get(parent, index) : NULL;
    }
    struct buffer name = {0};
    char *start = buffer_reserve(&name, token.length), *out = start;
    for (size_t i = 0; i < token.length; i++) {
        if (token.data[i] == '~' && i + 1 < token.length)
            *out++ = token.data[++i] == '1' ? '/' : '~';
        else
            *out++ = token.data[i];
    }
    json_t *found = json_object_getn(parent, start, (size_t)(out - start));
    buffer_clear(&name);
    return found;
}

struct output {
    struct buffer *key;
    size_t room;
};

/* Stops the dump when there is no room left. */
static int append(const char *data, size_t length, void *context) {
    struct output *output = context;
    struct slice part = slice_first((struct slice){data, length}, output->room);
    buffer_append(output->key, part);
    output->room -= part.length;
    return output->room ? 0 : -1;
}

void json_key_add(struct buffer *key, struct json_body *body, struct slice pointer, size_t limit) {
    if (!body->parsed)
        body->root = json_loadb(body->text.data, body->text.length, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    body->parsed = true;

    json_t *value = body->root;
    while (value && pointer.length) {
        struct slice rest = slice_after(pointer, 1);
        struct slice token = slice_split(&rest, '/');
        value = child(value, token);
        pointer = slice_after(pointer, 1 + token.length);
    }
    struct output output = {key, limit ? limit : SIZE_MAX};
    if (json_is_string(value))
        append(json_string_value(value), json_string_length(value), &output);
    else if (value && !json_is_null(value))
        json_dump_callback(value, append, &output, JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
}

void json_body_clear(struct json_body *body) {
    json_decref(body->root);
}
