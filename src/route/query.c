#include "route/query.h"

/* Takes `start` off a name that may have escapes, or returns false. */
static bool take_decoded(struct slice *name, struct slice start) {
    for (size_t i = 0; i < start.length; i++) {
        int byte = percent_escape(*name);
        if (!name->length || (byte < 0 ? name->data[0] : (char)byte) != start.data[i])
            return false;
        *name = slice_after(*name, byte < 0 ? 1 : 3);
    }
    return true;
}

bool query_find(struct slice query, struct slice name, enum name_rule rule, struct slice *value) {
    while (query.length) {
        struct slice parameter = *value = slice_split(&query, '&'), found = slice_split(value, '=');
        if (rule == NAME_DECODED ? take_decoded(&found, name) && !found.length
                                 : found.length < parameter.length &&
                                       (rule == NAME_EXACT ? slice_equals : slice_equals_nocase)(found, name))
            return true;
    }
    return false;
}

static struct slice name_of(struct slice parameter) {
    return slice_split(&parameter, '=');
}

static bool is_dropped(struct slice parameter, const struct named_value *value) {
    FOR_EACH(pattern, value->drop_query) {
        struct slice name = name_of(parameter);
        bool is_open = slice_end(*pattern)[-1] == '*';
        if (take_decoded(&name, slice_first(*pattern, pattern->length - is_open)) &&
            (is_open || !name.length))
            return true;
    }
    return false;
}

/* Parameters of one name keep their order, which may matter to a backend. */
static int compare_parameters(const void *first, const void *second) {
    struct slice a = name_of(*(const struct slice *)first), b = name_of(*(const struct slice *)second);
    int order = memcmp(a.data, b.data, SMALLER(a.length, b.length));
    if (order || a.length != b.length)
        return order ? order : a.length < b.length ? -1 : 1;
    return a.data < b.data ? -1 : 1;
}

void query_tidy(struct buffer *out, struct slice query, const struct named_value *value) {
    struct buffer list = {0};
    while (query.length) {
        struct slice parameter = slice_split(&query, '&');
        if (parameter.length && !is_dropped(parameter, value))
            buffer_append(&list, (struct slice){(const char *)&parameter, sizeof parameter});
    }
    struct slice *kept = (void *)list.block;
    size_t count = buffer_length(&list) / sizeof *kept;
    if (value->sort_query && count)
        qsort(kept, count, sizeof *kept, compare_parameters);
    for (size_t i = 0; i < count; i++) {
        buffer_append(out, i ? SLICE("&") : SLICE_EMPTY);
        buffer_append(out, kept[i]);
    }
    buffer_clear(&list);
}
