/* Reading what registries hold. A JSON field that is missing, null or of another type reads as empty. */
#pragma once

#include <jansson.h>

#include "base/slice.h"

/* Returns NULL if it is not JSON. What one service has put in a field that nobody reads must not lose the
 * rest, so this also takes what Jansson refuses: a NUL or half of a surrogate pair reads as U+FFFD, a byte
 * that is not UTF-8 as "?", and a number that is too large as no number. */
json_t *record_parse(struct slice text);

const char *text_of(const json_t *object, const char *field);
bool text_is(const json_t *object, const char *field, const char *text);
json_int_t integer_of(const json_t *object, const char *field);
