#include "http/reply.h"

#include <stdio.h>
#include <time.h>

enum { MOST_FIELDS = 8 };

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
    [413] = "Content Too Large",
    [414] = "URI Too Long",
    [421] = "Misdirected Request",
    [422] = "Unprocessable Content",
    [429] = "Too Many Requests",
    [431] = "Request Header Fields Too Large",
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
    struct field items[MOST_FIELDS + 2];
    char digits[DECIMAL_MAX];
    struct head head = {.status = status,
                        .fields = {items, 0},
                        .body = body.length ? BODY_SIZED : BODY_NONE,
                        .body_length = body.length};
    fields_add(&head.fields, SLICE("Date"), current_date(), FIELD_DATE);
    for (size_t i = 0; i < SMALLER(fields.count, MOST_FIELDS); i++)
        items[head.fields.count++] = fields.items[i];
    if (status_allows_body(status))
        fields_add(&head.fields, SLICE("Content-Length"),
                   slice_between(digits, put_decimal(digits, body.length)), FIELD_CONTENT_LENGTH);

    stream_send_head(stream, &head);
    if (body.length)
        stream_send_data(stream, body);
    stream_send_end(stream, NO_FIELDS);
}

void reply_error(struct stream *stream, unsigned status, const char *detail) {
    struct field items[2];
    struct fields fields = {items, 0};
    fields_add(&fields, SLICE("Content-Type"), SLICE("text/plain; charset=utf-8"), FIELD_OTHER);
    if (status == 405)
        fields_add(&fields, SLICE("Allow"), SLICE("GET, HEAD, POST, PUT, DELETE, OPTIONS, PATCH"),
                   FIELD_OTHER);
    char body[256];
    snprintf(body, sizeof body, "%u %.*s: %s\n", status, SLICE_FORMAT(status_phrase(status)), detail);
    reply_send(stream, status, fields, slice_of(body));
}
