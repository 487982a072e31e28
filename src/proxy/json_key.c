#include "proxy/json_key.h"

#include "proxy/json_document.h"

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
        body->valid = json_document_parse(body->text.data, body->text.length);
    body->parsed = true;

    /* Each item of an array takes at least a byte, so no more of them than that can show. */
    struct output output = {key, limit ? limit : SIZE_MAX};
    json_t *value = body->valid ? json_document_find(pointer.data, pointer.length, output.room) : NULL;
    if (json_is_string(value))
        append(json_string_value(value), json_string_length(value), &output);
    else if (value && !json_is_null(value))
        json_dump_callback(value, append, &output, JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    json_decref(value);
}
