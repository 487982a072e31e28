#include "proxy/key.h"

#include "base/random.h"
#include "proxy/json_key.h"

static struct slice find_cookie(struct fields fields, struct slice name) {
    for (const struct field *field = fields.items; field < fields.items + fields.count; field++) {
        for (struct slice rest = field->value; field->kind == FIELD_COOKIE && rest.length;) {
            struct slice value = slice_split(&rest, ';');
            if (!slice_equals(slice_trim(slice_split(&value, '=')), name))
                continue;
            value = slice_trim(value);
            bool quoted = value.length >= 2 && value.data[0] == '"' && slice_end(value)[-1] == '"';
            return quoted ? (struct slice){value.data + 1, value.length - 2} : value;
        }
    }
    return SLICE_EMPTY;
}

static void add_parameter(struct buffer *key, const struct head *head, struct slice name) {
    struct slice query = head->target;
    slice_split(&query, '?');
    while (query.length) {
        struct slice value = slice_split(&query, '&');
        struct slice encoded_name = slice_split(&value, '=');
        char *out = buffer_reserve(key, LARGER(encoded_name.length, value.length));
        if (slice_equals(slice_between(out, put_percent_decoded(out, encoded_name)), name)) {
            buffer_commit(key, put_percent_decoded(out, value));
            return;
        }
    }
}

/* "/a/b" for 2 of "/a/b/c". A shorter path counts whole. */
static struct slice leading_segments(struct slice path, uint32_t count) {
    for (size_t i = 1; i < path.length; i++)
        if (path.data[i] == '/' && --count == 0)
            return slice_first(path, i);
    return path;
}

static struct slice nth_segment(struct slice path, uint32_t number) {
    for (; number > 0 && path.length; number--)
        slice_split(&path, '/');
    return slice_split(&path, '/');
}

static void add_host(struct buffer *key, const struct head *head) {
    struct slice name = host_name(head->host);
    buffer_commit(key, put_lower(buffer_reserve(key, name.length), name));
}

static struct slice sticky_cookie(struct key *key, const struct key_part *part, const struct head *head) {
    struct slice value = find_cookie(head->fields, part->name);
    if (!value.length || !key->is_issued)
        key->sticky = part;
    if (value.length)
        return value;
    uint64_t secret[2];
    random_secret(secret, sizeof secret);
    key->is_issued = true;
    return slice_between(key->cookie, put_hex(put_hex(key->cookie, secret[0], 16), secret[1], 16));
}

static void add_part(struct key *key, const struct key_part *part, const struct key_input *input,
                     struct json_body *json) {
    const struct head *head = input->head;
    struct buffer *bytes = &key->bytes;
    switch (part->kind) {
    case KEY_HEADER: {
        const struct field *field = fields_find_named(head->fields, part->name);
        buffer_append(bytes, field ? field->value : SLICE_EMPTY);
        break;
    }
    case KEY_COOKIE:
        buffer_append(bytes, find_cookie(head->fields, part->name));
        break;
    case KEY_STICKY:
        buffer_append(bytes, sticky_cookie(key, part, head));
        break;
    case KEY_QUERY:
        add_parameter(bytes, head, part->name);
        break;
    case KEY_PATH:
        buffer_append(bytes,
                      part->number ? leading_segments(head_path(head), part->number) : head_path(head));
        break;
    case KEY_SEGMENT:
        buffer_append(bytes, nth_segment(head_path(head), part->number));
        break;
    case KEY_URI:
        buffer_append(bytes, head->target);
        break;
    case KEY_HOST:
        add_host(bytes, head);
        break;
    case KEY_CLIENT_IP:
        buffer_commit(bytes, put_ip(buffer_reserve(bytes, IP_TEXT_SIZE), input->client));
        break;
    case KEY_JSON:
        json_key_add(bytes, json, part->name, part->number);
        break;
    case KEY_TEXT:
        buffer_append(bytes, part->name);
        break;
    }
}

enum presence { PRESENT, ABSENT, NEEDS_BODY };

static enum presence add_source(struct key *key, const struct key_source *source,
                                const struct key_input *input, struct json_body *json) {
    for (const struct key_part *part = source->parts.items; part < source->parts.items + source->parts.count;
         part++) {
        size_t before = buffer_length(&key->bytes);
        if (part->kind == KEY_JSON && !input->body)
            return NEEDS_BODY;
        add_part(key, part, input, json);
        if (buffer_length(&key->bytes) == before)
            return ABSENT;
    }
    return PRESENT;
}

bool key_extract(struct key *key, const struct pool_config *pool, const struct key_input *input) {
    struct json_body json = {.text = input->body ? *input->body : SLICE_EMPTY};
    enum presence presence = ABSENT;
    for (size_t i = 0; i < pool->keys.count && presence == ABSENT; i++) {
        presence = add_source(key, &pool->keys.items[i], input, &json);
        if (presence != PRESENT) {
            buffer_clear(&key->bytes);
            key->sticky = NULL;
            key->is_issued = false;
        }
        key->pins = presence == PRESENT && key_source_pins(&pool->keys.items[i]);
    }
    return presence != NEEDS_BODY;
}
