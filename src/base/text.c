#include "base/text.h"

#include <ctype.h>
#include <jansson.h>

#include "base/memory.h"

bool is_utf8(struct slice bytes) {
    json_t *string = json_stringn(bytes.data, bytes.length);
    bool is_valid = string != NULL;
    json_decref(string);
    return is_valid;
}

bool has_control_character(struct slice text) {
    for (size_t i = 0; i < text.length; i++)
        if ((unsigned char)text.data[i] < ' ' || text.data[i] == 0x7f)
            return true;
    return false;
}

struct slice without_byte_order_mark(struct slice text) {
    struct slice mark = SLICE("\xef\xbb\xbf");
    return slice_starts_with(text, mark) ? slice_after(text, mark.length) : text;
}

struct slice without_padding(struct slice text) {
    text = without_byte_order_mark(text);
    while (text.length && isspace((unsigned char)text.data[0]))
        text = slice_after(text, 1);
    while (text.length && isspace((unsigned char)slice_end(text)[-1]))
        text.length--;
    return text;
}

char *text_from_slice(struct slice text) {
    return memory_check(strndup(text.data, text.length));
}
