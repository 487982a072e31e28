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

struct extraction {
    const struct key_input *input;
    struct json_body json;
    bool wants_prompt;
    struct buffer item_ends;
};

static void add_part(struct key *key, const struct key_part *part, struct extraction *extraction) {
    const struct key_input *input = extraction->input;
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
        if (extraction->wants_prompt)
            json_prompt_add(bytes, &extraction->item_ends, &extraction->json, part->name, part->number);
        else
            json_key_add(bytes, &extraction->json, part->name, part->number);
        break;
    case KEY_TEXT:
        buffer_append(bytes, part->name);
        break;
    }
}

enum presence { PRESENT, ABSENT, NEEDS_BODY };

static enum presence add_source(struct key *key, const struct key_source *source,
                                struct extraction *extraction) {
    for (const struct key_part *part = source->parts.items; part < source->parts.items + source->parts.count;
         part++) {
        size_t before = buffer_length(&key->bytes);
        if (part->kind == KEY_JSON && !extraction->input->body)
            return NEEDS_BODY;
        add_part(key, part, extraction);
        if (buffer_length(&key->bytes) == before)
            return ABSENT;
    }
    return PRESENT;
}

/* Replaces the key's text by the hashes of its blocks. No two models share a cache. */
static void make_prompt(struct key *key, struct extraction *extraction) {
    struct buffer model = {0}, text = buffer_take(&key->bytes);
    json_key_add(&model, &extraction->json, SLICE("/model"), 0);
    prompt_cut(&key->prompt, buffer_bytes(&model), buffer_bytes(&text),
               (const uint32_t *)extraction->item_ends.block,
               buffer_length(&extraction->item_ends) / sizeof(uint32_t));
    key->prompt.streams = json_body_has_true(&extraction->json, SLICE("/stream"));
    uint64_t digest = prompt_blocks(&key->prompt)[prompt_block_count(&key->prompt) - 1].hash;
    buffer_commit(&key->bytes, put_hex(buffer_reserve(&key->bytes, 16), digest, 16));
    buffer_clear(&model);
    buffer_clear(&text);
}

void key_clear(struct key *key) {
    buffer_clear(&key->bytes);
    buffer_clear(&key->prompt.blocks);
    key->sticky = NULL;
    key->pins = key->is_issued = false;
}

bool key_extract(struct key *key, const struct pool_config *pool, const struct key_input *input) {
    struct extraction extraction = {.input = input,
                                    .json.text = input->body ? *input->body : SLICE_EMPTY,
                                    .wants_prompt = pool->algorithm == ALGORITHM_PREFIX};
    enum presence presence = ABSENT;
    for (const struct key_source *source = pool->keys.items;
         source < pool->keys.items + pool->keys.count && presence == ABSENT; source++) {
        presence = add_source(key, source, &extraction);
        key->pins = key_source_pins(source);
        if (presence != PRESENT)
            key_clear(key);
        else if (extraction.wants_prompt && key_source_reads_body(source))
            make_prompt(key, &extraction);
        buffer_clear(&extraction.item_ends);
    }
    return presence != NEEDS_BODY;
}
