#include "route/json_key.h"

#include "route/json_document.h"

/* Hashing a key blocks its worker, so a key from a body larger than this is cut to this length. */
enum { LARGE_KEY_MAX = MIB };

struct output {
    struct json_sink sink;
    struct buffer *text, *item_ends;
    size_t room;
};

static bool add(struct json_sink *sink, const char *data, size_t length) {
    struct output *output = CONTAINER_OF(sink, struct output, sink);
    struct slice part = slice_first((struct slice){data, length}, output->room);
    buffer_append(output->text, part);
    output->room -= part.length;
    return output->room > 0;
}

static void end_item(struct json_sink *sink) {
    struct output *output = CONTAINER_OF(sink, struct output, sink);
    uint32_t end = (uint32_t)buffer_length(output->text);
    buffer_append(output->item_ends, (struct slice){(const char *)&end, sizeof end});
}

static bool is_json(struct json_body *body) {
    if (!body->parsed)
        body->valid = json_document_parse(body->text.data, body->text.length);
    body->parsed = true;
    return body->valid;
}

void json_key_add(struct buffer *key, struct json_body *body, struct slice pointer, size_t limit) {
    struct output output = {{add, NULL}, key, NULL, limit ? limit : SIZE_MAX};
    if (body->text.length > LARGE_KEY_MAX)
        output.room = SMALLER(output.room, LARGE_KEY_MAX);
    if (is_json(body))
        json_document_write_key(pointer.data, pointer.length, &output.sink);
}

void json_prompt_add(struct buffer *text, struct buffer *item_ends, struct json_body *body,
                     struct slice pointer, size_t limit) {
    struct output output = {{add, end_item}, text, item_ends, limit ? limit : SIZE_MAX};
    if (!is_json(body))
        return;
    buffer_reserve(text, SMALLER(output.room, body->text.length));
    json_document_write_prompt(pointer.data, pointer.length, &output.sink);
}

bool json_body_has_true(struct json_body *body, struct slice pointer) {
    return is_json(body) && json_document_is_true(pointer.data, pointer.length);
}
