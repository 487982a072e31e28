/* The JSON body that the calling thread parsed last. C++ reads this header too. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Where a value is written to. */
struct json_sink {
    /* Returns whether it wants more. */
    bool (*add)(struct json_sink *sink, const char *data, size_t length);
    /* Called after each item of a prompt that is an array. */
    void (*end_item)(struct json_sink *sink);
};

/* Returns whether it is valid JSON, allowing for the quirks in json_repair.h. */
bool json_document_parse(const char *text, size_t length);
/* Frees the memory that the thread keeps for parsing. */
void json_document_forget(void);

/* These take an RFC 6901 pointer, and write nothing for null or a missing value. */
/* A string's text, or else compact JSON. Keys are made of these bytes, so they are frozen. */
void json_document_write_key(const char *pointer, size_t length, struct json_sink *sink);
/* A form that depends on neither spacing, escapes nor the order of members, and in which a longer string or
 * array starts with the shorter one. */
void json_document_write_prompt(const char *pointer, size_t length, struct json_sink *sink);
bool json_document_is_true(const char *pointer, size_t length);
