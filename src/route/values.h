/* The one reader of a request's values. */
#pragma once

#include "route/view.h"

/* What a value is read for decides how paths and addresses are written. */
enum purpose {
    FOR_TAIL,      /* As the next, but a capture keeps its ;parameters, since it ends a URL's path. */
    FOR_TEXT,      /* The whole path is as it was sent, and a piece of it is the one that conditions saw. */
    FOR_KEY,       /* All is as it was sent, but that captures are in normal form. */
    FOR_CONDITION, /* Every part of the path is in normal form. */
    FOR_LIMIT,     /* The same, and an IPv6 client is its /64. */
};

/* Appends the value, and returns whether it is present. One that is present may be empty. */
bool value_read(struct buffer *out, struct request_view *view, const struct value_source *source,
                enum purpose purpose);
/* Appends the first of the keys that has no empty part, and returns it; or NULL. */
const struct key_source *value_read_first(struct buffer *out, struct request_view *view, const key_list *keys,
                                          enum purpose purpose);
/* Appends the name that a Host stands for: no port, no final dot and no capitals. */
void host_append(struct buffer *out, struct slice host);
