/* Lines are written by hand because a JSON library would allocate a tree for each request. */
#include "proxy/access_log.h"

#include "base/log.h"

enum { BATCH_SIZE = 48 * KIB, BATCH_MS = 50, TEXT_MAX = 2 * KIB, ESCAPE_MAX = 6, FIXED_TEXT_MAX = 512 };

static void flush(struct deadline *deadline) {
    struct access_log *log = CONTAINER_OF(deadline, struct access_log, flush);
    deadline_cancel(deadline);
    if (buffer_length(&log->lines))
        writer_add(log->writer, buffer_bytes(&log->lines));
    buffer_clear(&log->lines);
}

void access_log_use(struct access_log *log, struct writer *writer) {
    flush(&log->flush);
    log->flush.on_expiry = flush;
    log->writer = writer;
}

/* At most TEXT_MAX bytes, and of UTF-8 only whole characters. */
static struct slice cut(struct slice text, bool is_utf8) {
    size_t length = SMALLER(text.length, TEXT_MAX);
    while (is_utf8 && length && length < text.length && ((uint8_t)text.data[length] & 0xc0) == 0x80)
        length--;
    return slice_first(text, length);
}

/* A client's bytes need not be UTF-8, so those above ASCII are percent-encoded, as they would be in a URL. */
static void add_text(struct buffer *lines, struct slice label, struct slice text, bool is_utf8) {
    text = cut(text, is_utf8);
    char *out =
        put_slice(buffer_reserve(lines, label.length + text.length * ESCAPE_MAX + sizeof "null"), label);
    if (!text.length) {
        buffer_commit(lines, put_slice(out, SLICE("null")));
        return;
    }
    *out++ = '"';
    for (size_t i = 0; i < text.length; i++) {
        uint8_t byte = (uint8_t)text.data[i];
        if (byte < ' ' || byte == '"' || byte == '\\' || byte == 0x7f)
            out = put_hex(put_slice(out, SLICE("\\u")), byte, 4);
        else if (byte > 0x7f && !is_utf8)
            out = put_hex(put_slice(out, SLICE("%")), byte, 2);
        else
            *out++ = (char)byte;
    }
    *out++ = '"';
    buffer_commit(lines, out);
}

static void add_name(struct buffer *lines, struct slice label, const char *name) {
    add_text(lines, label, name ? slice_of(name) : SLICE_EMPTY, true);
}

static char *put_milliseconds(char *out, uint64_t microseconds) {
    out = put_decimal(out, microseconds / 1000);
    char *end = put_decimal(out, 1000 + microseconds % 1000);
    *out = '.';
    return end;
}

static void add_figures(struct buffer *lines, const struct access_entry *entry) {
    char *out = put_slice(buffer_reserve(lines, FIXED_TEXT_MAX), SLICE(",\"status\":"));
    out = entry->status ? put_decimal(out, entry->status) : put_slice(out, SLICE("null"));
    out = put_decimal(put_slice(out, SLICE(",\"request_bytes\":")), entry->request_bytes);
    out = put_decimal(put_slice(out, SLICE(",\"response_bytes\":")), entry->response_bytes);
    out = put_milliseconds(put_slice(out, SLICE(",\"duration_ms\":")), entry->duration_us);
    out = put_slice(out, SLICE(",\"first_byte_ms\":"));
    out = entry->has_first_byte ? put_milliseconds(out, entry->first_byte_us) : put_slice(out, SLICE("null"));
    out = put_slice(out, entry->spilled ? SLICE(",\"spilled\":true") : SLICE(",\"spilled\":false"));
    out = put_slice(out, entry->spread ? SLICE(",\"spread\":true") : SLICE(",\"spread\":false"));
    out = put_milliseconds(put_slice(out, SLICE(",\"queued_ms\":")), entry->waited_us);
    out = put_milliseconds(put_slice(out, SLICE(",\"connect_ms\":")), entry->connect_us);
    buffer_commit(lines, put_decimal(put_slice(out, SLICE(",\"retries\":")), entry->retries));
}

static void add_tried(struct buffer *lines, const struct access_entry *entry) {
    buffer_append(lines, SLICE(",\"tried\":["));
    for (struct slice rest = entry->went_before; rest.length; buffer_append(lines, SLICE(",")))
        add_text(lines, SLICE_EMPTY, slice_split(&rest, '\0'), true);
    if (entry->backend)
        add_name(lines, SLICE_EMPTY, entry->backend);
    buffer_append(lines, SLICE("]"));
}

static void add_chosen_fields(struct buffer *lines, const struct access_entry *entry) {
    FOR_EACH(field, entry->config->log_fields) {
        add_text(lines, field == entry->config->log_fields.items ? SLICE(",\"fields\":{") : SLICE(","),
                 field->label, false);
        add_text(lines, SLICE(":"), plan_text(entry->plan, &field->value), false);
    }
    buffer_append(lines, entry->config->log_fields.count ? SLICE("}") : SLICE_EMPTY);
}

void access_log_add(struct access_log *log, const struct access_entry *entry) {
    struct buffer *lines = &log->lines;
    char *out = buffer_reserve(lines, buffer_length(lines) ? FIXED_TEXT_MAX : BATCH_SIZE);
    out = put_timestamp(put_slice(out, SLICE("{\"time\":\"")));
    out = put_ip(put_slice(out, SLICE("\",\"client\":\"")), entry->client);
    buffer_commit(lines, out);
    add_text(lines, SLICE("\",\"method\":"), entry->method, false);
    add_text(lines, SLICE(",\"host\":"), entry->host, false);
    add_text(lines, SLICE(",\"path\":"), entry->path, false);
    add_name(lines, SLICE(",\"protocol\":"), entry->protocol);
    add_name(lines, SLICE(",\"tls\":"), entry->tls_version);
    add_figures(lines, entry);
    add_name(lines, SLICE(",\"route\":"), entry->plan->route ? entry->plan->route->name : NULL);
    add_name(lines, SLICE(",\"pool\":"), entry->pool);
    add_name(lines, SLICE(",\"backend\":"), entry->backend);
    add_tried(lines, entry);
    add_text(lines, SLICE(",\"request_id\":"), entry->request_id, false);
    add_name(lines, SLICE(",\"failure\":"), entry->failure);
    add_chosen_fields(lines, entry);
    buffer_append(lines, SLICE("}\n"));

    if (buffer_length(lines) >= BATCH_SIZE)
        flush(&log->flush);
    else if (!deadline_is_set(&log->flush))
        deadline_set(&log->flush, BATCH_MS);
}
