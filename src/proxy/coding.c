#include "proxy/coding.h"

#define ZLIB_CONST
#include <zlib.h>

#include "proxy/body_budget.h"
#include "route/view.h"

enum { LAYERS_MAX = 2, GZIP_OR_ZLIB = MAX_WBITS + 32, RAW_DEFLATE = -MAX_WBITS, FIRST_ROOM = 4 * KIB };

static void free_charged(struct buffer *memory) {
    body_budget_shrink(memory->capacity, 0);
    buffer_clear(memory);
}

void decoded_free(struct decoded *decoded) {
    free_charged(&decoded->memory);
}

/* Doubles a full buffer, unless it has reached the limit. inflate() is then called with no room to write,
 * which is enough for it to report the end of a body that fits exactly. */
static enum decoding make_room(struct buffer *out, size_t limit) {
    size_t length = buffer_length(out), capacity = LARGER(2 * length, FIRST_ROOM);
    if (length < out->capacity || length >= limit)
        return DECODED;
    if (!body_budget_grow(out->capacity, capacity, false))
        return DECODING_OVER_BUDGET;
    buffer_grow(out, capacity - length);
    return DECODED;
}

/* Leaves `out` empty if the input is not of that format. A gzip body may have several members. */
static enum decoding inflate_all(struct buffer *out, struct slice input, int format, size_t limit) {
    z_stream stream = {.next_in = (const Bytef *)input.data, .avail_in = (uInt)input.length};
    enum decoding result = inflateInit2(&stream, format) == Z_OK ? DECODED : DECODING_OVER_BUDGET;
    int status = Z_OK;
    while (status == Z_OK && result == DECODED && (result = make_room(out, limit)) == DECODED) {
        stream.next_out = (Bytef *)out->block + out->end;
        stream.avail_out = out->capacity - out->end;
        status = inflate(&stream, Z_NO_FLUSH);
        buffer_commit(out, (const char *)stream.next_out);
        if (status == Z_STREAM_END && stream.avail_in && format == GZIP_OR_ZLIB)
            status = inflateReset(&stream);
    }
    inflateEnd(&stream);
    if (status == Z_BUF_ERROR && buffer_length(out) >= limit)
        result = DECODING_TOO_LARGE;
    if (status != Z_STREAM_END)
        free_charged(out);
    return result;
}

static size_t count_layers(const struct head *request) {
    size_t layers = 0;
    for (size_t i = 0; i < request->fields.count; i++) {
        const struct field *field = &request->fields.items[i];
        struct slice codings =
            slice_equals_nocase(field->name, SLICE("content-encoding")) ? field->value : SLICE_EMPTY;
        for (struct slice coding; list_next_item(&codings, &coding);)
            layers += slice_equals_nocase(coding, SLICE("gzip")) ||
                      slice_equals_nocase(coding, SLICE("x-gzip")) ||
                      slice_equals_nocase(coding, SLICE("deflate"));
    }
    return layers;
}

/* Some clients send raw deflate data, without zlib's header, so that format is tried second. */
enum decoding decode_body(struct decoded *decoded, const struct head *request, struct slice body,
                          size_t limit) {
    *decoded = (struct decoded){.text = body};
    size_t layers = count_layers(request);
    for (size_t i = 0; i < SMALLER(layers, LAYERS_MAX); i++) {
        struct buffer inner = {0};
        enum decoding result = inflate_all(&inner, decoded->text, GZIP_OR_ZLIB, limit);
        if (result == DECODED && !inner.block)
            result = inflate_all(&inner, decoded->text, RAW_DEFLATE, limit);
        if (result == DECODING_TOO_LARGE && limit == JSON_BODY_MAX) {
            decoded->text = SLICE_EMPTY;
            return DECODED;
        }
        if (!inner.block)
            return result;
        decoded_free(decoded);
        *decoded = (struct decoded){buffer_bytes(&inner), inner};
    }
    return DECODED;
}
