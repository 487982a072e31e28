/* Reading what registries hold. A JSON field that is missing, null or of another type reads as empty. */
#pragma once

#include <jansson.h>

#include "base/slice.h"

/* Whether the bytes are UTF-8, as all that /status shows must be. */
bool is_text(struct slice bytes);
/* Without the blanks, line ends and byte order mark that editors and shells put around a value. */
struct slice strip_value(struct slice text);

const char *text_of(const json_t *object, const char *field);
bool text_is(const json_t *object, const char *field, const char *text);
json_int_t integer_of(const json_t *object, const char *field);
