#include "http/reply.h"

#include <stdio.h>
#include <time.h>

#include "base/block.h"

static const char *const phrases[] = {
    [100] = "Continue",
    [101] = "Switching Protocols",
    [103] = "Early Hints",
    [200] = "OK",
    [201] = "Created",
    [202] = "Accepted",
    [204] = "No Content",
    [206] = "Partial Content",
    [301] = "Moved Permanently",
    [302] = "Found",
    [303] = "See Other",
    [304] = "Not Modified",
    [307] = "Temporary Redirect",
    [308] = "Permanent Redirect",
    [400] = "Bad Request",
    [401] = "Unauthorized",
    [403] = "Forbidden",
    [404] = "Not Found",
    [405] = "Method Not Allowed",
    [408] = "Request Timeout",
    [409] = "Conflict",
    [410] = "Gone",
    [413] = "Content Too Large",
    [414] = "URI Too Long",
    [421] = "Misdirected Request",
    [422] = "Unprocessable Content",
    [429] = "Too Many Requests",
    [431] = "Request Header Fields Too Large",
    [451] = "Unavailable For Legal Reasons",
    [500] = "Internal Server Error",
    [501] = "Not Implemented",
    [502] = "Bad Gateway",
    [503] = "Service Unavailable",
    [504] = "Gateway Timeout",
    [505] = "HTTP Version Not Supported",
};

struct slice status_phrase(unsigned status) {
    return status < COUNT_OF(phrases) && phrases[status] ? slice_of(phrases[status]) : SLICE_EMPTY;
}

struct slice current_date(void) {
    static _Thread_local time_t second;
    static _Thread_local char text[sizeof "Sat, 02 Jan 2027 03:04:05 GMT"];
    time_t now = time(NULL);
    if (now != second) {
        struct tm parts;
        second = now;
        strftime(text, sizeof text, "%a, %d %b %Y %H:%M:%S GMT", gmtime_r(&now, &parts));
    }
    return (struct slice){text, sizeof text - 1};
}

bool request_is_refused(const struct head *head, struct failure *failure) {
    bool asks_of_server =
        slice_equals(head->target, SLICE("*")) && slice_equals(head->method, SLICE("OPTIONS"));
    if (slice_equals(head->method, SLICE("CONNECT")))
        *failure = (struct failure){CAUSE_REFUSED, "CONNECT is not supported", .status = 405};
    else if (!slice_starts_with(head->target, SLICE("/")) && !asks_of_server)
        *failure = (struct failure){CAUSE_MALFORMED, "the target is not a path", .status = 400};
    else if (!is_host_value(head->host))
        *failure = (struct failure){CAUSE_MALFORMED, "the host is not valid", .status = 400};
    else
        return false;
    return true;
}

void reply_send(struct stream *stream, unsigned status, struct fields fields, struct slice body) {
    size_t size = (fields.count + 2) * sizeof(struct field);
    char digits[DECIMAL_MAX];
    struct head head = {.status = status,
                        .fields = {block_take(size), 0},
                        .body = body.length ? BODY_SIZED : BODY_NONE,
                        .body_length = body.length};
    if (!fields_find(fields, FIELD_DATE))
        fields_add(&head.fields, SLICE("Date"), current_date(), FIELD_DATE);
    for (size_t i = 0; i < fields.count; i++)
        head.fields.items[head.fields.count++] = fields.items[i];
    if (status_allows_body(status))
        fields_add(&head.fields, SLICE("Content-Length"),
                   slice_between(digits, put_decimal(digits, body.length)), FIELD_CONTENT_LENGTH);

    stream_send_head(stream, &head);
    block_give(head.fields.items, size);
    if (body.length)
        stream_send_data(stream, body);
    stream_send_end(stream, NO_FIELDS);
}
