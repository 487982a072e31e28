/* The parts of HTTP's grammar that both configs and messages must follow. */
#pragma once

#include "base/slice.h"

/* A method, or the name of a field or a cookie. */
bool is_token(struct slice text);
/* Bytes that a request line can carry, with no fragment. */
bool is_target(struct slice text);
/* The value of a Host field, which may be empty. */
bool is_host_value(struct slice text);
/* A Host without its port. */
struct slice host_name(struct slice host);

/* "example.com." and "example.com" are one name. */
static inline struct slice without_final_dot(struct slice name) {
    return name.length && slice_end(name)[-1] == '.' ? slice_first(name, name.length - 1) : name;
}
