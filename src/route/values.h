/* The one reader of a request's values. */
#pragma once

#include "route/view.h"

/* What a value is read for decides how paths and addresses are written. */
enum purpose {
    FOR_TAIL,      /* The end of a URL's path: as FOR_TEXT, but a capture keeps its ;parameters. */
    FOR_TEXT,      /* A template: the whole path as sent, but segments as conditions saw them. */
    FOR_KEY,       /* Everything as sent, except that captures are in normal form. */
    FOR_CONDITION, /* Every part of the path is in normal form. */
    FOR_LIMIT,     /* A rate limit: as FOR_CONDITION, and an IPv6 client counts as its /64. */
};

/* Appends the value, and returns whether it is present. One that is present may be empty. */
bool value_read(struct buffer *out, struct request_view *view, const struct value_source *source,
                enum purpose purpose);
/* Appends the first of the keys that has no empty part, and returns it; or NULL. */
const struct key_source *value_read_first(struct buffer *out, struct request_view *view, const key_list *keys,
                                          enum purpose purpose);
