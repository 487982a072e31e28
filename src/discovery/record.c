#include "discovery/record.h"

#include <ctype.h>

bool is_text(struct slice bytes) {
    json_t *string = json_stringn(bytes.data, bytes.length);
    bool is_valid = string != NULL;
    json_decref(string);
    return is_valid;
}

struct slice strip_value(struct slice text) {
    struct slice mark = SLICE("\xef\xbb\xbf");
    if (slice_starts_with(text, mark))
        text = slice_after(text, mark.length);
    while (text.length && isspace((unsigned char)text.data[0]))
        text = slice_after(text, 1);
    while (text.length && isspace((unsigned char)slice_end(text)[-1]))
        text.length--;
    return text;
}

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
