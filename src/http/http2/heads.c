#include "http/http2/heads.h"

#include "base/block.h"
#include "http/reply.h"

struct prefix {
    uint32_t name_length;
    uint16_t value_length; /* A longer value would make the block too large. */
    uint16_t never_indexed;
};

bool field_block_is_too_large(const struct field_block *block) {
    return block->bytes > HEAD_MAX_BYTES || block->count > HEAD_MAX_FIELDS;
}

void field_block_add(struct field_block *block, struct slice name, struct slice value, bool never_indexed) {
    bool is_cookie = slice_equals(name, SLICE("cookie"));
    bool is_later_cookie = is_cookie && buffer_length(&block->cookies);
    block->bytes += (is_later_cookie ? 2 : name.length + 4) + value.length;
    block->count += !is_later_cookie && name.data[0] != ':';
    if (field_block_is_too_large(block))
        return;
    if (is_cookie) {
        buffer_append(&block->cookies, is_later_cookie ? SLICE("; ") : SLICE_EMPTY);
        buffer_append(&block->cookies, value);
        block->cookies_never_indexed |= never_indexed;
        return;
    }
    struct prefix prefix = {(uint32_t)name.length, (uint16_t)value.length, never_indexed};
    char *out = buffer_reserve(&block->text, sizeof prefix + name.length + value.length);
    out = put_slice(out, (struct slice){(const char *)&prefix, sizeof prefix});
    buffer_commit(&block->text, put_slice(put_slice(out, name), value));
}

void field_block_clear(struct field_block *block) {
    buffer_clear(&block->text);
    buffer_clear(&block->cookies);
    block->count = block->bytes = 0;
    block->cookies_never_indexed = false;
}

static void read_pseudo_field(struct head *head, struct slice name, struct slice value, bool never_indexed) {
    uint64_t status;
    if (slice_equals(name, SLICE(":method"))) {
        head->method = value;
    } else if (slice_equals(name, SLICE(":path"))) {
        head->target = value;
        head->target_never_indexed = never_indexed;
    } else if (slice_equals(name, SLICE(":status")) && slice_to_number(value, &status)) {
        head->status = (unsigned)status;
    } else if (slice_equals(name, SLICE(":authority"))) {
        head->host = value;
        head->fields.items[head->fields.count++] =
            (struct field){SLICE("host"), value, FIELD_HOST, never_indexed};
    }
}

/* Returns false if Host contradicts :authority. */
static bool read_fields(const struct field_block *block, struct head *head) {
    bool consistent = true;
    head->version = HTTP_2;
    head->host = SLICE_EMPTY;
    head->text = buffer_bytes(&block->text);
    for (struct slice rest = buffer_bytes(&block->text); rest.length;) {
        struct prefix prefix;
        memcpy(&prefix, rest.data, sizeof prefix);
        struct slice name = {rest.data + sizeof prefix, prefix.name_length},
                     value = {slice_end(name), prefix.value_length};
        rest = slice_between(slice_end(value), slice_end(rest));

        enum field_kind kind = field_kind_of(name);
        if (name.data[0] == ':') {
            read_pseudo_field(head, name, value, prefix.never_indexed);
        } else if (kind == FIELD_HOST && head->host.length) {
            consistent &= slice_equals_nocase(head->host, value);
        } else {
            head->host = kind == FIELD_HOST ? value : head->host;
            head->accepts_trailers |= kind == FIELD_TE;
            head->fields.items[head->fields.count++] =
                (struct field){name, value, kind, prefix.never_indexed};
        }
    }
    if (buffer_length(&block->cookies))
        head->fields.items[head->fields.count++] = (struct field){
            SLICE("cookie"), buffer_bytes(&block->cookies), FIELD_COOKIE, block->cookies_never_indexed};
    return consistent;
}

static void read_framing(struct head *head, bool ended, bool allows_body) {
    bool has_body = allows_body && !ended;
    struct field *length = (struct field *)fields_find(head->fields, FIELD_CONTENT_LENGTH);
    if (length && has_body && fields_find(head->fields, FIELD_TRAILER)) {
        length->kind = FIELD_HOP_BY_HOP; /* HTTP/1 carries trailers only after chunks. */
        length = NULL;
    }
    if (length)
        head_read_length(head, length);
    if (has_body)
        head->body = !length ? BODY_STREAMED : head->body_length ? BODY_SIZED : BODY_NONE;
    head->ends_later = !ended && head->body == BODY_NONE;
    head_drop_hop_by_hop(head);
}

bool field_block_read_request(const struct field_block *block, bool ended, struct head *head,
                              struct failure *failure) {
    bool consistent = read_fields(block, head);
    if (field_block_is_too_large(block)) {
        *failure = (struct failure){
            CAUSE_MALFORMED, "the head is larger than 64 KiB or has more than 256 fields", .status = 431};
        return false;
    }
    if (request_is_refused(head, failure))
        return false;
    if (!consistent || !is_token(head->method) || !is_target(head->target)) {
        *failure = (struct failure){CAUSE_MALFORMED, "the method, path or host is not valid", .status = 400};
        return false;
    }
    read_framing(head, ended, true);
    /* HTTP/1 servers may answer 411 to these without a length. */
    bool expects_body = slice_equals(head->method, SLICE("POST")) ||
                        slice_equals(head->method, SLICE("PUT")) ||
                        slice_equals(head->method, SLICE("PATCH"));
    if (ended && expects_body && !fields_find(head->fields, FIELD_CONTENT_LENGTH))
        fields_add(&head->fields, SLICE("content-length"), SLICE("0"), FIELD_CONTENT_LENGTH);
    return true;
}

void field_block_read_response(const struct field_block *block, bool ended, bool answers_head,
                               struct head *head) {
    read_fields(block, head);
    read_framing(head, ended, !answers_head && status_allows_body(head->status));
}

void field_block_read_trailers(const struct field_block *block, struct head *head) {
    read_fields(block, head);
    fields_keep_trailers(&head->fields);
}

/* ---- Lists ---- */

enum { ADDED_FIELDS_MAX = 5 };

static void start_list(struct field_list *list, struct fields fields) {
    list->room = fields.count + ADDED_FIELDS_MAX;
    list->items = block_take(list->room * sizeof *list->items);
    list->count = 0;
}

static void add(struct field_list *list, struct slice name, struct slice value) {
    list->items[list->count++] =
        (nghttp2_nv){(uint8_t *)name.data, (uint8_t *)value.data, name.length, value.length, 0};
}

static void mark(nghttp2_nv *item, bool never_indexed) {
    item->flags = never_indexed ? NGHTTP2_NV_FLAG_NO_INDEX : NGHTTP2_NV_FLAG_NONE;
}

/* A request's `authority` stands for its Host, and X-Forwarded-Host repeats it. */
static void add_fields(struct field_list *list, struct fields fields, nghttp2_nv *authority) {
    for (size_t i = 0; i < fields.count; i++) {
        const struct field *field = &fields.items[i];
        if (authority && field->kind == FIELD_HOST) {
            mark(authority, field->never_indexed);
            continue;
        }
        add(list, field->name, field->value);
        /* A request's id never repeats, and would push out fields that do. */
        if (field->never_indexed || field->kind == FIELD_REQUEST_ID ||
            (field->kind == FIELD_FORWARDED_HOST && authority && authority->flags))
            mark(&list->items[list->count - 1], true);
    }
}

void field_list_for_request(struct field_list *list, const struct head *head, bool secure) {
    start_list(list, head->fields);
    add(list, SLICE(":method"), head->method);
    add(list, SLICE(":scheme"), secure ? SLICE("https") : SLICE("http"));
    nghttp2_nv *authority = &list->items[list->count];
    add(list, SLICE(":authority"), head->host);
    add(list, SLICE(":path"), head->target);
    mark(&list->items[list->count - 1], head->target_never_indexed);
    add_fields(list, head->fields, authority);
    if (head->accepts_trailers)
        add(list, SLICE("te"), SLICE("trailers"));
}

void field_list_for_response(struct field_list *list, const struct head *head) {
    start_list(list, head->fields);
    add(list, SLICE(":status"), slice_between(list->digits, put_decimal(list->digits, head->status)));
    add_fields(list, head->fields, NULL);
}

void field_list_for_trailers(struct field_list *list, struct fields trailers) {
    start_list(list, trailers);
    add_fields(list, trailers, NULL);
}

void field_list_free(struct field_list *list) {
    block_give(list->items, list->room * sizeof *list->items);
}
