/* Makes and reads JSON values, and writes them to buffers. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"

json_t *count_json(uint64_t count);
/* A whole number is written without a fraction, and one that is not finite as null. */
json_t *number_json(double number);
/* Bytes that are not UTF-8 come out percent-encoded. */
json_t *bytes_json(struct slice bytes);
/* The same, and null for NULL. */
json_t *text_json(const char *text);

/* These read a member of an object, which may be NULL. One that is missing counts as "", 0 or false. */
static inline const char *text_at(const json_t *object, const char *name) {
    const char *text = json_string_value(json_object_get(object, name));
    return text ? text : "";
}

static inline double number_at(const json_t *object, const char *name) {
    return json_number_value(json_object_get(object, name));
}

static inline uint64_t count_at(const json_t *object, const char *name) {
    return (uint64_t)json_integer_value(json_object_get(object, name));
}

static inline bool flag_at(const json_t *object, const char *name) {
    return json_is_true(json_object_get(object, name));
}

/* These free the value. append_open_json() omits the closing brace, so that more members can follow. */
void append_json(struct buffer *out, json_t *value);
void append_indented_json(struct buffer *out, json_t *value);
void append_open_json(struct buffer *out, json_t *object);
