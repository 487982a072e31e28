#include "discovery/record.h"

#include <string.h>

const char *text_of(const json_t *object, const char *field) {
    const char *text = json_string_value(json_object_get(object, field));
    return text ? text : "";
}

bool text_is(const json_t *object, const char *field, const char *text) {
    return strcmp(text_of(object, field), text) == 0;
}

json_int_t integer_of(const json_t *object, const char *field) {
    return json_integer_value(json_object_get(object, field));
}
