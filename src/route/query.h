/* The query of a target. */
#pragma once

#include "base/buffer.h"
#include "config/source.h"

/* What follows the first "?", or nothing. */
static inline struct slice query_of(struct slice target) {
    slice_split(&target, '?');
    return target;
}

enum name_rule {
    NAME_DECODED,  /* Its escapes are undone, and the "=" may be missing. */
    NAME_EXACT,    /* As HAProxy's url_param matches. */
    NAME_ANY_CASE, /* As nginx's $arg_NAME matches. */
};

/* Gives the value, as it was sent, of the first parameter of that name; or returns false. */
bool query_find(struct slice query, struct slice name, enum name_rule rule, struct slice *value);
/* Appends the query after the value's drop_query and sort_query. */
void query_tidy(struct buffer *out, struct slice query, const struct named_value *value);
