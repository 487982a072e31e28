#include "http/message.h"

#include "base/block.h"

/* ---- Fields ---- */

struct known_field {
    const char *name;
    enum field_kind kind;
};

/* By the length of their names. */
static const struct known_field known_fields[][3] = {
    [2] = {{"te", FIELD_TE}},
    [4] = {{"host", FIELD_HOST}, {"date", FIELD_DATE}},
    [6] = {{"cookie", FIELD_COOKIE}, {"expect", FIELD_EXPECT}},
    [7] = {{"upgrade", FIELD_UPGRADE}, {"trailer", FIELD_TRAILER}},
    [9] = {{"forwarded", FIELD_FORWARDED_OTHER}, {"x-real-ip", FIELD_FORWARDED_OTHER}},
    [10] = {{"connection", FIELD_CONNECTION}, {"keep-alive", FIELD_HOP_BY_HOP}},
    [12] = {{"x-request-id", FIELD_REQUEST_ID}, {"max-forwards", FIELD_MAX_FORWARDS}},
    [13] = {{"authorization", FIELD_AUTHORIZATION}},
    [14] = {{"content-length", FIELD_CONTENT_LENGTH}, {"http2-settings", FIELD_HOP_BY_HOP}},
    [15] = {{"x-forwarded-for", FIELD_FORWARDED_FOR}},
    [16] = {{"x-forwarded-host", FIELD_FORWARDED_HOST}, {"proxy-connection", FIELD_HOP_BY_HOP}},
    [17] = {{"transfer-encoding", FIELD_TRANSFER_ENCODING}, {"x-forwarded-proto", FIELD_FORWARDED_PROTO}},
    [19] = {{"proxy-authorization", FIELD_AUTHORIZATION}},
};

/* In a token, setting bit 5 of a byte lowers a letter, leaves a dash, and makes nothing else either of those.
 */
static inline bool equals_at(const char *name, const char *known, size_t at, size_t width) {
    uint64_t a = 0, b = 0, bits = UINT64_C(0x2020202020202020);
    memcpy(&a, name + at, width);
    memcpy(&b, known + at, width);
    return (a | bits) == (b | bits);
}

/* Compares whole words, which may overlap. */
static bool is_named(struct slice name, const char *known) {
    if (name.length < 4)
        return equals_at(name.data, known, 0, 2);
    if (name.length < 8)
        return equals_at(name.data, known, 0, 4) && equals_at(name.data, known, name.length - 4, 4);
    return equals_at(name.data, known, 0, 8) && equals_at(name.data, known, name.length / 2 - 4, 8) &&
           equals_at(name.data, known, name.length - 8, 8);
}

bool field_name_passes_for(struct slice name, struct slice other) {
    if (name.length != other.length)
        return false;
    for (size_t i = 0; i < name.length; i++)
        if (ascii_lower(name.data[i]) != ascii_lower(other.data[i]) &&
            !(name.data[i] == '_' && other.data[i] == '-'))
            return false;
    return true;
}

static bool is_alias(struct slice name, const struct known_field *known) {
    return known->kind >= FIELD_FORWARDED_FOR && known->kind <= FIELD_FORWARDED_OTHER &&
           field_name_passes_for(name, (struct slice){known->name, name.length});
}

enum field_kind field_kind_of(struct slice name) {
    if (name.length >= COUNT_OF(known_fields))
        return FIELD_OTHER;
    for (const struct known_field *known = known_fields[name.length]; known->name; known++) {
        if ((name.data[0] | 0x20) != known->name[0])
            continue;
        if (is_named(name, known->name))
            return known->kind;
        if (is_alias(name, known))
            return FIELD_FORWARDED_ALIAS;
    }
    return FIELD_OTHER;
}

const struct field *fields_find(struct fields fields, enum field_kind kind) {
    for (size_t i = 0; i < fields.count; i++)
        if (fields.items[i].kind == kind)
            return &fields.items[i];
    return NULL;
}

const struct field *fields_find_named(struct fields fields, struct slice name) {
    for (size_t i = 0; i < fields.count; i++)
        if (slice_equals_nocase(fields.items[i].name, name))
            return &fields.items[i];
    return NULL;
}

void fields_keep_trailers(struct fields *fields) {
    size_t kept = 0;
    for (size_t i = 0; i < fields->count; i++)
        if (fields->items[i].kind == FIELD_OTHER || fields->items[i].kind == FIELD_REQUEST_ID)
            fields->items[kept++] = fields->items[i];
    fields->count = kept;
}

bool list_next_item(struct slice *list, struct slice *item) {
    while (list->length) {
        *item = slice_trim(slice_split(list, ','));
        if (item->length)
            return true;
    }
    return false;
}

bool list_has_item(struct slice list, struct slice item) {
    for (struct slice next; list_next_item(&list, &next);)
        if (slice_equals_nocase(next, item))
            return true;
    return false;
}

/* ---- Heads ---- */

void head_read_length(struct head *head, struct field *field) {
    slice_to_number(field->value, &head->body_length);
    while (field->value.length > 1 && field->value.data[0] == '0')
        field->value = slice_after(field->value, 1);
}

void head_drop_hop_by_hop(struct head *head) {
    bool forbids_length = head->status && (head->status < 200 || head->status == 204);
    size_t kept = 0;
    for (size_t i = 0; i < head->fields.count; i++) {
        enum field_kind kind = head->fields.items[i].kind;
        if (kind >= FIELD_CONNECTION || (forbids_length && kind == FIELD_CONTENT_LENGTH))
            continue;
        if (kept != i)
            head->fields.items[kept] = head->fields.items[i];
        kept++;
    }
    head->fields.count = kept;
}

bool method_is_idempotent(struct slice method) {
    return slice_equals(method, SLICE("GET")) || slice_equals(method, SLICE("HEAD")) ||
           slice_equals(method, SLICE("OPTIONS")) || slice_equals(method, SLICE("TRACE")) ||
           slice_equals(method, SLICE("PUT")) || slice_equals(method, SLICE("DELETE"));
}

struct slice head_path(const struct head *head) {
    struct slice target = head->target;
    return slice_split(&target, '?');
}

struct clone {
    struct head head;
    size_t size;
    struct field fields[]; /* The text follows. */
};

static size_t size_apart(const struct head *head, struct slice part) {
    return slice_holds(head->text, part) ? 0 : part.length;
}

/* Points `part` into the copy's text, or copies it to `*out`. */
static void move_part(struct slice *part, const struct head *head, const struct head *copy, char **out) {
    if (slice_holds(head->text, *part)) {
        part->data = copy->text.data + (part->data - head->text.data);
    } else {
        char *start = *out;
        *out = put_slice(start, *part);
        part->data = start;
    }
}

struct head *head_clone(const struct head *head) {
    size_t size = sizeof(struct clone) + head->fields.count * sizeof(struct field) + head->text.length +
                  size_apart(head, head->method) + size_apart(head, head->target) +
                  size_apart(head, head->reason) + size_apart(head, head->upgrade);
    for (size_t i = 0; i < head->fields.count; i++)
        size += size_apart(head, head->fields.items[i].name) + size_apart(head, head->fields.items[i].value);

    struct clone *clone = block_take(size);
    struct head *copy = &clone->head;
    char *text = (char *)(clone->fields + head->fields.count), *out = put_slice(text, head->text);
    clone->size = size;
    *copy = *head;
    copy->text.data = text;
    copy->fields.items = clone->fields;
    move_part(&copy->method, head, copy, &out);
    move_part(&copy->target, head, copy, &out);
    move_part(&copy->reason, head, copy, &out);
    move_part(&copy->upgrade, head, copy, &out);
    for (size_t i = 0; i < head->fields.count; i++) {
        struct field field = head->fields.items[i];
        move_part(&field.name, head, copy, &out);
        move_part(&field.value, head, copy, &out);
        clone->fields[i] = field;
        if (field.kind == FIELD_HOST)
            copy->host = field.value;
    }
    return copy;
}

void head_free(struct head *clone) {
    if (clone)
        block_give(clone, ((struct clone *)clone)->size);
}
