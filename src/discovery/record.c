#include "discovery/record.h"

#include "base/memory.h"
#include "base/text.h"
#include "route/json_repair.h"

static void replace_nuls(char *text, size_t length) {
    for (size_t i = 0; i < length; i += text[i] == '\\' ? 2 : 1)
        if (slice_starts_with((struct slice){text + i, length - i}, SLICE("\\u0000")))
            put_slice(text + i, SLICE("\\ufffd"));
}

static void replace_stray_bytes(char *text, size_t length) {
    for (size_t start = 0, end; start < length; start = end + 1) {
        for (end = start; end < length && (uint8_t)text[end] > 0x7f;)
            end++;
        if (end > start && !is_utf8(slice_between(text + start, text + end)))
            memset(text + start, '?', end - start);
    }
}

json_t *record_parse(struct slice text) {
    json_t *record = json_loadb(text.data, text.length, 0, NULL);
    if (record || !text.length)
        return record;
    size_t length = text.length;
    char *copy = json_repair(text.data, text.length, &length);
    if (!copy)
        put_slice(copy = memory_new(length, 1), text);
    replace_nuls(copy, length);
    replace_stray_bytes(copy, length);
    record = json_loadb(copy, length, 0, NULL);
    free(copy);
    return record;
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
