/* The JSON body that the calling thread parsed last. C++ reads this header too. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Returns whether all of it is JSON. */
bool json_document_parse(const char *text, size_t length);
/* A copy of the value at an RFC 6901 pointer, with at most `most_items` in each array; or NULL. */
json_t *json_document_find(const char *pointer, size_t length, size_t most_items);
