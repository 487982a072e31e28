/* Header fields that a pool sets or removes. */
#include "config/reader.h"

static const char *check_name(struct slice name) {
    static const char *const reserved[] = {
        "connection", "content-length", "http2-settings",    "keep-alive", "proxy-connection",
        "te",         "trailer",        "transfer-encoding", "upgrade",
    };
    if (!is_token(name) || name.length > OPTION_LONGEST_TEXT)
        return "a field's name has letters, digits and '-', and no blank or colon";
    for (size_t i = 0; i < COUNT_OF(reserved); i++)
        if (slice_equals_nocase(name, slice_of(reserved[i])))
            return "ringway writes framing and hop-by-hop fields itself; leave this one out";
    return NULL;
}

static bool is_host_field(struct slice name) {
    return slice_equals_nocase(name, SLICE("host"));
}

const char *read_field(const struct value *value) {
    *(const char **)value->target = value->text.data;
    return check_name(value->text);
}

const char *read_field_slice(const struct value *value) {
    if (is_host_field(value->text))
        return "a request must have a Host; set it instead";
    *(struct slice *)value->target = value->text;
    return check_name(value->text);
}

const char *read_field_value(const struct value *value) {
    struct slice name = node_key(value->node);
    if (is_host_field(name) && !(value->text.length && is_host_value(value->text)))
        return "its value must be a host, with an optional port";
    name.data = arena_copy(&value->reader->kept, name);
    *(struct field_config *)value->target = (struct field_config){name, value->text};
    return check_name(name);
}

void check_edits(struct reader *reader, const struct node *table, const struct edits_config *edits) {
    const struct node *set = node_find(table, "set");
    for (size_t i = 0; set && i < edits->set.count; i++) {
        const struct node *field = &set->children[i];
        for (size_t j = 0; j < i; j++)
            if (slice_equals_nocase(node_key(field), node_key(&set->children[j])))
                FAULT(reader, field->key_place, "%s is set twice, since letter case does not count; keep one",
                      quoted(reader, node_key(field)));
        for (size_t j = 0; j < edits->remove.count; j++)
            if (slice_equals_nocase(node_key(field), edits->remove.items[j]))
                FAULT(reader, field->key_place, "%s is in both set and remove; set alone replaces it",
                      quoted(reader, node_key(field)));
    }
}
