/* Reading what registries hold. A JSON field that is missing, null or of another type reads as empty. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

const char *text_of(const json_t *object, const char *field);
bool text_is(const json_t *object, const char *field, const char *text);
json_int_t integer_of(const json_t *object, const char *field);
