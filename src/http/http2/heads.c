#include "http/http2/heads.h"

#include "base/block.h"
#include "http/reply.h"

/* It has room for the largest head, so that nothing moves. Only the pages that a head fills are touched. */
struct field_block {
    struct head head;
    size_t count, bytes;        /* What counts toward the limits. */
    struct buffer cookies;      /* Joined, as HTTP/1 wants them. */
    bool cookies_never_indexed; /* Any one of them is. */
    bool hosts_differ;          /* Host contradicts :authority. */
    struct field field_room[HEAD_FIELD_ROOM];
    char text_room[HEAD_MAX_BYTES];
};

struct field_block *field_block_new(void) {
    struct field_block *block = block_take(sizeof *block);
    block->head = (struct head){.version = HTTP_2,
                                .host = SLICE_EMPTY,
                                .fields = {block->field_room, 0},
                                .text = {block->text_room, 0}};
    block->count = block->bytes = 0;
    block->cookies = (struct buffer){0};
    block->cookies_never_indexed = block->hosts_differ = false;
    return block;
}

void field_block_free(struct field_block *block) {
    if (block) {
        buffer_clear(&block->cookies);
        block_give(block, sizeof *block);
    }
}

bool field_block_is_too_large(const struct field_block *block) {
    return block->bytes > HEAD_MAX_BYTES || block->count > HEAD_MAX_FIELDS;
}

/* Returns the copy. */
static struct slice keep_text(struct field_block *block, struct slice text) {
    char *copy = block->text_room + block->head.text.length;
    block->head.text.length += text.length;
    return slice_between(copy, put_slice(copy, text));
}

/* As a line of HTTP/1, so that a run of fields can be sent on in one copy. */
static inline void keep_field(struct field_block *block, struct field field) {
    struct head *head = &block->head;
    field.name = keep_text(block, field.name);
    keep_text(block, SLICE(": "));
    field.value = keep_text(block, field.value);
    keep_text(block, SLICE("\r\n"));
    head->fields.items[head->fields.count++] = field;
    head->accepts_trailers |= field.kind == FIELD_TE;
    if (field.kind == FIELD_HOST)
        head->host = field.value;
}

static void add_pseudo_field(struct field_block *block, struct slice name, struct slice value,
                             bool never_indexed) {
    struct head *head = &block->head;
    uint64_t status;
    if (slice_equals(name, SLICE(":method"))) {
        head->method = keep_text(block, value);
    } else if (slice_equals(name, SLICE(":path"))) {
        head->target = keep_text(block, value);
        head->target_never_indexed = never_indexed;
    } else if (slice_equals(name, SLICE(":status")) && slice_to_number(value, &status)) {
        head->status = (unsigned)status;
    } else if (slice_equals(name, SLICE(":authority"))) {
        keep_field(block, (struct field){SLICE("host"), value, FIELD_HOST, never_indexed});
    }
}

void field_block_add(struct field_block *block, struct slice name, struct slice value, bool never_indexed) {
    bool is_pseudo = name.data[0] == ':';
    enum field_kind kind = is_pseudo ? FIELD_OTHER : field_kind_of(name);
    bool is_later_cookie = kind == FIELD_COOKIE && buffer_length(&block->cookies);
    block->bytes += (is_later_cookie ? 2 : name.length + 4) + value.length;
    block->count += !is_later_cookie && !is_pseudo;
    if (field_block_is_too_large(block))
        return;

    if (is_pseudo) {
        add_pseudo_field(block, name, value, never_indexed);
    } else if (kind == FIELD_COOKIE) {
        buffer_append(&block->cookies, is_later_cookie ? SLICE("; ") : SLICE_EMPTY);
        buffer_append(&block->cookies, value);
        block->cookies_never_indexed |= never_indexed;
    } else if (kind == FIELD_HOST && block->head.host.length) {
        block->hosts_differ |= !slice_equals_nocase(block->head.host, value);
    } else {
        keep_field(block, (struct field){name, value, kind, never_indexed});
    }
}

static struct head *finish_fields(struct field_block *block) {
    if (buffer_length(&block->cookies))
        keep_field(block, (struct field){SLICE("cookie"), buffer_bytes(&block->cookies), FIELD_COOKIE,
                                         block->cookies_never_indexed});
    return &block->head;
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

static void finish_request(struct head *head, bool ended) {
    read_framing(head, ended, true);
    /* HTTP/1 servers may answer 411 to these without a length. */
    bool expects_body = slice_equals(head->method, SLICE("POST")) ||
                        slice_equals(head->method, SLICE("PUT")) ||
                        slice_equals(head->method, SLICE("PATCH"));
    if (ended && expects_body && !fields_find(head->fields, FIELD_CONTENT_LENGTH))
        fields_add(&head->fields, SLICE("content-length"), SLICE("0"), FIELD_CONTENT_LENGTH);
}

const struct head *field_block_read_request(struct field_block *block, bool ended, struct failure *failure) {
    struct head *head = finish_fields(block);
    if (field_block_is_too_large(block))
        *failure = (struct failure){CAUSE_MALFORMED, HEAD_TOO_LARGE, .status = 431};
    else if (request_is_refused(head, failure))
        return head;
    else if (block->hosts_differ || !is_token(head->method) || !is_target(head->target))
        *failure = (struct failure){CAUSE_MALFORMED, "the method, path or host is not valid", .status = 400};
    else
        finish_request(head, ended);
    return head;
}

const struct head *field_block_read_response(struct field_block *block, bool ended, bool answers_head) {
    struct head *head = finish_fields(block);
    read_framing(head, ended, !answers_head && status_allows_body(head->status));
    return head;
}

struct fields field_block_read_trailers(struct field_block *block) {
    struct head *head = finish_fields(block);
    fields_keep_trailers(&head->fields);
    return head->fields;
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

/* In a request, Host is sent as `authority`. If it was never indexed, so is X-Forwarded-Host, which repeats
 * it. */
static void add_fields(struct field_list *list, struct fields fields, nghttp2_nv *authority) {
    for (size_t i = 0; i < fields.count; i++) {
        const struct field *field = &fields.items[i];
        if (authority && field->kind == FIELD_HOST) {
            mark(authority, field->never_indexed);
            continue;
        }
        add(list, field->name, field->value);
        /* A request's id never repeats, and would push fields that do out of HPACK's table. */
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
