/* Makes JSON values, and writes them to buffers. */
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

/* These free the value. append_open_json() omits the closing brace, so that more members can follow. */
void append_json(struct buffer *out, json_t *value);
void append_indented_json(struct buffer *out, json_t *value);
void append_open_json(struct buffer *out, json_t *object);
