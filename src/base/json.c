#include "base/json.h"

#include <math.h>

json_t *count_json(uint64_t count) {
    return json_integer((json_int_t)count);
}

json_t *number_json(double number) {
    if (!isfinite(number))
        return json_null();
    return number == floor(number) ? json_integer((json_int_t)number) : json_real(number);
}

json_t *bytes_json(struct slice bytes) {
    json_t *string = json_stringn(bytes.data, bytes.length);
    if (string)
        return string;
    struct buffer encoded = {0};
    for (size_t i = 0; i < bytes.length; i++) {
        uint8_t byte = (uint8_t)bytes.data[i];
        buffer_format(&encoded, byte > 0x7f || byte == '%' ? "%%%02X" : "%c", byte);
    }
    string = json_stringn(buffer_bytes(&encoded).data, buffer_length(&encoded));
    buffer_clear(&encoded);
    return string;
}

json_t *text_json(const char *text) {
    return text ? bytes_json(slice_of(text)) : json_null();
}

static int append_bytes(const char *bytes, size_t length, void *out) {
    buffer_append(out, (struct slice){bytes, length});
    return 0;
}

static void append_with(struct buffer *out, json_t *value, size_t flags) {
    json_dump_callback(value, append_bytes, out, flags | JSON_REAL_PRECISION(12));
    json_decref(value);
}

void append_json(struct buffer *out, json_t *value) {
    append_with(out, value, JSON_ENCODE_ANY);
}

void append_indented_json(struct buffer *out, json_t *value) {
    append_with(out, value, JSON_INDENT(2));
}

void append_open_json(struct buffer *out, json_t *object) {
    buffer_append(out, SLICE("{"));
    append_with(out, object, JSON_EMBED);
}
