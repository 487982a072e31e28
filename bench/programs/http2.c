/* Just enough HTTP/2 to answer small requests. It decodes no header block and its own need no table, so
 * it costs far less than a library would. An answer fits any stream's window; the connection's is obeyed. */
#include <arpa/inet.h>
#include <nghttp2/nghttp2.h>

#include "backend.h"
#include "base/memory.h"

enum { FRAME_HEAD_SIZE = 9, MESSAGE_HEAD_SIZE = 5, ACKNOWLEDGE_AFTER = 16 * KIB };

/* Places in HPACK's static table. */
enum { STATUS_200 = 8, CACHE_CONTROL = 24, CONTENT_LENGTH = 28, CONTENT_TYPE = 31, DATE = 33, SERVER = 54 };

static struct buffer fields;
static struct slice body, trailers;

static uint32_t get_word(const char *bytes) {
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    return ntohl(word);
}

static char *put_word(char *out, uint32_t word) {
    word = htonl(word);
    return put_slice(out, (struct slice){(const char *)&word, sizeof word});
}

/* A literal that is not indexed, whose name's place is from 15 up, and whose value is under 127 bytes. */
static void add_field(int place, const char *value) {
    const int first_byte = 15;
    buffer_format(&fields, "%c%c%c%s", first_byte, place - first_byte, (int)strlen(value), value);
}

void http2_prepare(size_t size, bool grpc) {
    body = filler_new(size);
    buffer_format(&fields, "%c", 0x80 | STATUS_200);
    if (grpc) {
        char *message = (char *)body.data;
        *message = 0; /* Not compressed. */
        put_word(message + 1, (uint32_t)(size - MESSAGE_HEAD_SIZE));
        add_field(CONTENT_TYPE, "application/grpc");
        trailers = SLICE("\000\013grpc-status\001\060");
        return;
    }
    char *length = text_format("%zu", size);
    add_field(SERVER, RESPONSE_SERVER);
    add_field(DATE, RESPONSE_DATE);
    add_field(CONTENT_TYPE, RESPONSE_TYPE);
    add_field(CACHE_CONTROL, RESPONSE_CACHING);
    add_field(CONTENT_LENGTH, length);
    free(length);
}

static void add_frame(struct wire *wire, uint8_t type, uint8_t flags, uint32_t stream, struct slice payload) {
    char *out = buffer_reserve(&wire->output, FRAME_HEAD_SIZE + payload.length);
    out = put_word(out, (uint32_t)payload.length << 8 | type);
    *out++ = (char)flags;
    buffer_commit(&wire->output, put_slice(put_word(out, stream), payload));
}

static void open_window(struct wire *wire, uint32_t increment) {
    char payload[sizeof increment];
    add_frame(wire, NGHTTP2_WINDOW_UPDATE, 0, 0, slice_between(payload, put_word(payload, increment)));
}

static void answer_ended_streams(struct connection *connection) {
    struct wire *wire = &connection->wire;
    while (buffer_length(&connection->ended_streams) && connection->send_window >= (int64_t)body.length) {
        uint32_t stream = get_word(buffer_bytes(&connection->ended_streams).data);
        buffer_consume(&connection->ended_streams, sizeof stream);
        add_frame(wire, NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS, stream, buffer_bytes(&fields));
        add_frame(wire, NGHTTP2_DATA, trailers.length ? 0 : NGHTTP2_FLAG_END_STREAM, stream, body);
        if (trailers.length)
            add_frame(wire, NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS | NGHTTP2_FLAG_END_STREAM, stream,
                      trailers);
        connection->send_window -= (int64_t)body.length;
        connection->backend->counters->requests++;
        connection_count_use(connection);
    }
}

static size_t read_frame(struct wire *wire, struct slice bytes) {
    if (bytes.length < FRAME_HEAD_SIZE || bytes.length < FRAME_HEAD_SIZE + (get_word(bytes.data) >> 8))
        return 0;
    struct connection *connection = CONTAINER_OF(wire, struct connection, wire);
    struct slice payload = {bytes.data + FRAME_HEAD_SIZE, get_word(bytes.data) >> 8};
    uint8_t type = (uint8_t)bytes.data[3];
    uint8_t flags = (uint8_t)bytes.data[4];
    uint32_t stream = get_word(bytes.data + 5);

    if (type == NGHTTP2_DATA &&
        (connection->unacknowledged += (uint32_t)payload.length) > ACKNOWLEDGE_AFTER) {
        open_window(wire, connection->unacknowledged);
        connection->unacknowledged = 0;
    }
    if ((type == NGHTTP2_DATA || type == NGHTTP2_HEADERS) && flags & NGHTTP2_FLAG_END_STREAM) {
        struct buffer *ended = &connection->ended_streams;
        buffer_commit(ended, put_word(buffer_reserve(ended, sizeof stream), stream));
    } else if ((type == NGHTTP2_SETTINGS || type == NGHTTP2_PING) && !(flags & NGHTTP2_FLAG_ACK)) {
        add_frame(wire, type, NGHTTP2_FLAG_ACK, 0, type == NGHTTP2_PING ? payload : SLICE_EMPTY);
    } else if (type == NGHTTP2_WINDOW_UPDATE && stream == 0) {
        connection->send_window += get_word(payload.data);
    }
    answer_ended_streams(connection);
    return FRAME_HEAD_SIZE + payload.length;
}

size_t http2_read_preface(struct wire *wire, struct slice bytes) {
    if (bytes.length < NGHTTP2_CLIENT_MAGIC_LEN)
        return 0;
    wire->closing = !slice_starts_with(bytes, SLICE(NGHTTP2_CLIENT_MAGIC));
    wire->on_bytes = read_frame;
    CONTAINER_OF(wire, struct connection, wire)->send_window = NGHTTP2_INITIAL_CONNECTION_WINDOW_SIZE;
    add_frame(wire, NGHTTP2_SETTINGS, 0, 0, SLICE("\x00\x03\x00\x00\x04\x00")); /* 1,024 streams at once. */
    open_window(wire, MIB);
    return NGHTTP2_CLIENT_MAGIC_LEN;
}
