/* llhttp reads fields and chunks. The first line is read here, because llhttp refuses methods that it does
 * not know and targets that are not ASCII, and accepts protocols that are not HTTP/1. So llhttp reads a fixed
 * stand-in line once, and every message starts from a copy of the state that this left. The head is then
 * checked for faults that llhttp lets through.
 *
 * llhttp has no call to copy that state, or to read `flags` or a chunk's `content_length`.
 * tests/unit/core/llhttp.c fails on a version in which those work differently. */
#include "http/http1/parser.h"

#include <pthread.h>

#include "http/http1/blanks.h"
#include "http/reply.h"

enum { CONNECTION_OPTIONS_MAX = 64 };

static bool refuse(struct http1_piece *piece, unsigned status, const char *detail) {
    piece->kind = HTTP1_FAULT;
    piece->fault = (struct failure){.cause = CAUSE_MALFORMED, .detail = detail, .status = status};
    return false;
}

/* ---- llhttp ---- */

static int on_field_name(llhttp_t *llhttp, const char *at, size_t length) {
    struct http1_piece *piece = llhttp->data;
    struct slice name = {at, length};
    if (piece->head.fields.count == HEAD_MAX_FIELDS) {
        refuse(piece, 431, "the head has more than 256 fields");
        return HPE_USER;
    }
    fields_add(&piece->head.fields, name, SLICE_EMPTY, field_kind_of(name));
    return HPE_OK;
}

static int on_field_value(llhttp_t *llhttp, const char *at, size_t length) {
    struct fields fields = ((struct http1_piece *)llhttp->data)->head.fields;
    fields.items[fields.count - 1].value = slice_trim((struct slice){at, length});
    return HPE_OK;
}

static int pause_parsing(llhttp_t *llhttp) {
    return HPE_PAUSED;
}

static const llhttp_settings_t settings = {
    .on_header_field = on_field_name,
    .on_header_value = on_field_value,
    .on_headers_complete = pause_parsing,
    .on_chunk_header = pause_parsing,
    .on_message_complete = pause_parsing,
};

static llhttp_t after_first_line;

static void read_stand_in_line(void) {
    struct slice line = SLICE("PUT / HTTP/1.1\r\n");
    llhttp_init(&after_first_line, HTTP_REQUEST, &settings);
    llhttp_execute(&after_first_line, line.data, line.length);
}

/* Adds the bytes that llhttp used to `piece->used`. Returns whether it stopped at the end of a head, of a
 * chunk's size line or of trailers. */
static bool run_llhttp(struct http1_parser *parser, struct slice input, struct http1_piece *piece) {
    parser->llhttp.data = piece;
    llhttp_errno_t result = llhttp_execute(&parser->llhttp, input.data, input.length);
    if (result == HPE_PAUSED) {
        piece->used += (size_t)(llhttp_get_error_pos(&parser->llhttp) - input.data);
        llhttp_resume(&parser->llhttp);
    } else if (result == HPE_OK) {
        piece->used += input.length;
    } else if (piece->kind != HTTP1_FAULT) {
        refuse(piece, 400, llhttp_get_error_reason(&parser->llhttp));
    }
    return result == HPE_PAUSED;
}

/* ---- Heads and trailers ---- */

/* Whether `input` holds an empty line. One that ends in a bare LF counts too, so that it is refused without a
 * wait for more. */
static bool has_empty_line(struct http1_parser *parser, struct slice input) {
    const char *end = slice_end(input);
    if (input.length >= 3 && memcmp(end - 3, "\n\r\n", 3) == 0)
        return true;
    for (const char *at = input.data + parser->searched; (at = memchr(at, '\n', (size_t)(end - at))); at++) {
        const char *line_end = at > input.data && at[-1] == '\r' ? at - 1 : at;
        if (line_end == input.data || line_end[-1] == '\n')
            return true;
    }
    parser->searched = (uint32_t)input.length;
    return false;
}

/* Reads the fields that start at `piece->used`, if they are all there. */
static bool read_fields(struct http1_parser *parser, struct slice input, struct http1_piece *piece) {
    input = slice_first(input, HEAD_MAX_BYTES);
    if (!has_empty_line(parser, input)) {
        piece->used = 0;
        return input.length == HEAD_MAX_BYTES && refuse(piece, 431, "the head is larger than 64 KiB");
    }
    piece->head.fields = (struct fields){piece->field_room, 0};
    bool whole = run_llhttp(parser, slice_after(input, piece->used), piece);
    piece->head.text = slice_first(input, piece->used);
    return whole || (piece->kind != HTTP1_FAULT && refuse(piece, 400, "a line does not end in CRLF"));
}

typedef bool line_reader(struct slice line, struct http1_piece *piece);

static bool read_first_line(struct slice input, line_reader *read_line, struct http1_piece *piece) {
    struct slice rest = input;
    struct slice line = slice_split(&rest, '\n');
    piece->used = input.length - rest.length;
    piece->head = (struct head){.host = SLICE_EMPTY};
    if (!line.length || slice_end(line)[-1] != '\r')
        return refuse(piece, 400, "a line does not end in CRLF");
    return read_line(slice_first(line, line.length - 1), piece);
}

/* Each byte of a head that comes in many reads is searched once, and parsed at most twice. */
static bool read_head(struct http1_parser *parser, struct slice input, line_reader *read_line,
                      struct http1_piece *piece) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_stand_in_line);
    input = slice_first(input, HEAD_MAX_BYTES);

    if (!parser->has_line && !memchr(input.data + parser->searched, '\n', input.length - parser->searched)) {
        parser->searched = (uint32_t)input.length;
        if (!is_token(slice_first(input, 1)))
            return refuse(piece, 400, "the message is not HTTP");
        return input.length == HEAD_MAX_BYTES && refuse(piece, 414, "the first line is longer than 64 KiB");
    }
    if (parser->has_line && input.length < HEAD_MAX_BYTES && !has_empty_line(parser, input))
        return false;
    parser->has_line = true;
    parser->llhttp = after_first_line;
    return read_first_line(input, read_line, piece) && read_fields(parser, input, piece);
}

static bool read_version(struct slice text, struct head *head) {
    if (text.length != 8 || !slice_starts_with(text, SLICE("HTTP/1.")) || text.data[7] < '0' ||
        text.data[7] > '9')
        return false;
    head->version = text.data[7] == '0' ? HTTP_1_0 : HTTP_1_1;
    return true;
}

static bool read_request_line(struct slice line, struct http1_piece *piece) {
    struct head *head = &piece->head;
    head->method = slice_split(&line, ' ');
    head->target = slice_split(&line, ' ');
    if (!is_token(head->method) || !is_target(head->target) || !read_version(line, head))
        return refuse(piece, 400, "the request line is not \"METHOD target HTTP/1.x\"");
    return true;
}

static bool read_status_line(struct slice line, struct http1_piece *piece) {
    struct head *head = &piece->head;
    struct slice version = slice_split(&line, ' '), code = slice_split(&line, ' ');
    uint64_t status = 0;
    bool valid =
        read_version(version, head) && code.length == 3 && slice_to_number(code, &status) && status >= 100;
    for (size_t i = 0; i < line.length; i++)
        valid &= ((uint8_t)line.data[i] >= ' ' && line.data[i] != 0x7f) || line.data[i] == '\t';
    if (!valid)
        return refuse(piece, 400, "the status line is not \"HTTP/1.x code reason\"");
    head->status = (unsigned)status;
    head->reason = line;
    return true;
}

/* ---- What the fields say of the connection and the body ---- */

struct survey {
    unsigned hosts, codings, chunked_codings, connection_options;
    bool has_length, has_encoding, ends_chunked;
    bool says_close, says_keep_alive, says_upgrade;
    struct slice upgrade;
};

static void survey_connection(struct survey *survey, struct slice options, struct fields fields) {
    for (struct slice option;
         list_next_item(&options, &option) && ++survey->connection_options <= CONNECTION_OPTIONS_MAX;) {
        if (slice_equals_nocase(option, SLICE("keep-alive")))
            survey->says_keep_alive = true;
        else if (slice_equals_nocase(option, SLICE("close")))
            survey->says_close = true;
        else if (slice_equals_nocase(option, SLICE("upgrade")))
            survey->says_upgrade = true;
        else
            for (struct field *field = fields.items; field < fields.items + fields.count; field++)
                if (!field_is_essential(field->kind) && slice_equals_nocase(field->name, option))
                    field->kind = FIELD_HOP_BY_HOP;
    }
}

static void survey_codings(struct survey *survey, struct slice codings) {
    survey->has_encoding = true;
    for (struct slice coding; list_next_item(&codings, &coding); survey->codings++) {
        survey->ends_chunked = slice_equals_nocase(coding, SLICE("chunked"));
        survey->chunked_codings += survey->ends_chunked;
    }
}

static struct survey survey_fields(struct head *head) {
    struct survey survey = {0};
    for (struct field *field = head->fields.items; field < head->fields.items + head->fields.count; field++) {
        switch (field->kind) {
        case FIELD_HOST:
            survey.hosts++;
            head->host = field->value;
            break;
        case FIELD_CONTENT_LENGTH:
            survey.has_length = true;
            head_read_length(head, field);
            break;
        case FIELD_TRANSFER_ENCODING:
            survey_codings(&survey, field->value);
            break;
        case FIELD_CONNECTION:
            survey_connection(&survey, field->value, head->fields);
            break;
        case FIELD_UPGRADE:
            survey.upgrade = survey.upgrade.length ? survey.upgrade : field->value;
            break;
        case FIELD_TE:
            head->accepts_trailers |= list_has_item(field->value, SLICE("trailers"));
            break;
        default:
            break;
        }
    }
    return survey;
}

static bool read_framing(struct http1_parser *parser, const struct survey *survey,
                         struct http1_piece *piece) {
    struct head *head = &piece->head;
    parser->keep_alive = !survey->says_close && (head->version == HTTP_1_1 || survey->says_keep_alive);
    if (survey->connection_options > CONNECTION_OPTIONS_MAX)
        return refuse(piece, 400, "Connection has more than 64 options");
    if (head->body_length > INT64_MAX)
        return refuse(piece, 400, "Content-Length is too large");
    head->body = head->body_length ? BODY_SIZED : BODY_NONE;
    if (!survey->has_encoding)
        return true;

    if (survey->has_length)
        return refuse(piece, 400, "the head has both Transfer-Encoding and Content-Length");
    if (head->version == HTTP_1_0)
        return refuse(piece, 400, "HTTP/1.0 has no Transfer-Encoding");
    if (!survey->ends_chunked || survey->chunked_codings > 1 || !(parser->llhttp.flags & F_CHUNKED))
        return refuse(piece, 400, "Transfer-Encoding does not end in one \"chunked\"");
    if (survey->codings > 1)
        return refuse(piece, 501, "no transfer coding but \"chunked\" is supported");
    head->body = BODY_STREAMED;
    return true;
}

static void start_body(struct http1_parser *parser, bool chunked, struct http1_piece *piece) {
    struct head *head = &piece->head;
    head_drop_hop_by_hop(head);
    piece->kind = HTTP1_HEAD;
    parser->remaining = head->body_length;
    if (head->body == BODY_STREAMED)
        parser->state = chunked ? HTTP1_IN_CHUNKS : HTTP1_IN_ENDLESS_BODY;
    else
        parser->state = head->body == BODY_SIZED ? HTTP1_IN_SIZED_BODY : HTTP1_DONE;
}

/* Turns "http://host/path" into "/path" with that Host. */
static bool read_absolute_target(struct http1_piece *piece) {
    struct head *head = &piece->head;
    struct slice rest = head->target;
    struct slice scheme = slice_split(&rest, ':');
    if ((!slice_equals_nocase(scheme, SLICE("http")) && !slice_equals_nocase(scheme, SLICE("https"))) ||
        !slice_starts_with(rest, SLICE("//")))
        return refuse(piece, 400, "the target is not a path or an http URL");
    rest = slice_after(rest, 2);
    size_t length = 0;
    while (length < rest.length && rest.data[length] != '/' && rest.data[length] != '?')
        length++;
    head->host = slice_first(rest, length);
    head->target = slice_after(rest, length);
    if (!host_name(head->host).length)
        return refuse(piece, 400, "the target's URL has no host");

    if (!head->target.length && slice_equals(head->method, SLICE("OPTIONS"))) {
        head->target = SLICE("*");
    } else if (!slice_starts_with(head->target, SLICE("/"))) {
        char *rooted = piece->text_room;
        head->target = slice_between(rooted, put_slice(put_slice(rooted, SLICE("/")), head->target));
    }
    struct field *host = (struct field *)fields_find(head->fields, FIELD_HOST);
    if (host)
        host->value = head->host;
    else
        fields_add(&head->fields, SLICE("Host"), head->host, FIELD_HOST);
    return true;
}

/* A switch to HTTP/2 or TLS would let later requests bypass the routes. */
static bool may_be_tunnelled(struct slice protocols) {
    for (struct slice protocol; list_next_item(&protocols, &protocol);) {
        struct slice name = slice_split(&protocol, '/');
        if (slice_equals_nocase(name, SLICE("h2c")) || slice_equals_nocase(name, SLICE("h2")) ||
            slice_equals_nocase(name, SLICE("HTTP")) || slice_equals_nocase(name, SLICE("TLS")))
            return false;
    }
    return true;
}

static void read_request_head(struct http1_parser *parser, struct slice input, struct http1_piece *piece) {
    struct head *head = &piece->head;
    if (!read_head(parser, input, read_request_line, piece))
        return;
    struct survey survey = survey_fields(head);
    if (!read_framing(parser, &survey, piece))
        return;
    if (survey.hosts > 1 || (survey.hosts == 0 && head->version == HTTP_1_1)) {
        refuse(piece, 400, "the request needs exactly one Host");
        return;
    }
    bool is_url = head->target.data[0] != '/' && head->target.length > 1 &&
                  !slice_equals(head->method, SLICE("CONNECT"));
    if (is_url && !read_absolute_target(piece))
        return;
    if (request_is_refused(head, &piece->fault)) {
        piece->kind = HTTP1_FAULT;
        return;
    }
    if (survey.says_upgrade && head->version == HTTP_1_1 && may_be_tunnelled(survey.upgrade))
        head->upgrade = survey.upgrade;
    start_body(parser, true, piece);
}

/* A response may have blanks before a field's colon, which llhttp refuses. They are looked for only after a
 * refusal, so that a valid head costs nothing extra. */
static bool reread_without_blanks(struct http1_parser *parser, struct slice input,
                                  struct http1_piece *piece) {
    size_t removed = copy_without_blanks(slice_first(input, HEAD_MAX_BYTES), piece->text_room, &input);
    if (!removed)
        return false;
    http1_parser_reset(parser);
    piece->kind = HTTP1_NOTHING;
    bool whole = read_head(parser, input, read_status_line, piece);
    piece->used += removed;
    return whole;
}

static void read_response_head(struct http1_parser *parser, struct slice input, bool answers_head,
                               struct http1_piece *piece) {
    struct head *head = &piece->head;
    if (!read_head(parser, input, read_status_line, piece) &&
        (piece->kind != HTTP1_FAULT || !reread_without_blanks(parser, input, piece)))
        return;
    struct survey survey = survey_fields(head);
    if (!read_framing(parser, &survey, piece))
        return;
    if (head->status == 101 || head->status == 426)
        head->upgrade = survey.upgrade;

    if (answers_head || !status_allows_body(head->status)) {
        /* A backend that announces a body where there can be none may well send it. */
        parser->keep_alive &= head->status != 204 || head->body == BODY_NONE;
        head->body = BODY_NONE;
    } else if (!survey.has_length && !survey.has_encoding) {
        parser->keep_alive = false;
        head->body = BODY_STREAMED;
    }
    start_body(parser, survey.has_encoding, piece);
    if (head_is_interim(head))
        http1_parser_reset(parser);
}

/* ---- Bodies ---- */

size_t http1_bare_length(const struct http1_parser *parser) {
    return parser->state == HTTP1_IN_ENDLESS_BODY ? SIZE_MAX
           : parser->state == HTTP1_IN_SIZED_BODY ? parser->remaining
                                                  : 0;
}

void http1_skip(struct http1_parser *parser, size_t length) {
    if (parser->state == HTTP1_IN_SIZED_BODY && (parser->remaining -= length) == 0)
        parser->state = HTTP1_DONE;
}

static void read_bare_data(struct http1_parser *parser, struct slice input, struct http1_piece *piece) {
    piece->kind = HTTP1_DATA;
    piece->data = slice_first(input, http1_bare_length(parser));
    piece->used = piece->data.length;
    http1_skip(parser, piece->used);
}

/* Reads what is left of one chunk's data, and goes on through the size line of the next. */
static void read_chunk(struct http1_parser *parser, struct slice input, struct http1_piece *piece) {
    piece->data = slice_first(input, parser->remaining);
    piece->kind = piece->data.length ? HTTP1_DATA : HTTP1_NOTHING;
    parser->remaining -= piece->data.length;
    if (!run_llhttp(parser, input, piece))
        return;
    parser->remaining = parser->llhttp.content_length;
    parser->searched = 0;
    if (!parser->remaining)
        parser->state = HTTP1_IN_TRAILERS;
}

static void read_body(struct http1_parser *parser, struct slice input, struct http1_piece *piece) {
    if (parser->state == HTTP1_IN_CHUNKS) {
        read_chunk(parser, input, piece);
    } else if (parser->state == HTTP1_IN_TRAILERS) {
        if (!read_fields(parser, input, piece))
            return;
        fields_keep_trailers(&piece->head.fields);
        piece->kind = HTTP1_TRAILERS;
        parser->state = HTTP1_DONE;
    } else if (parser->state != HTTP1_DONE) {
        read_bare_data(parser, input, piece);
    }
}

static void read_response_trailers(struct http1_parser *parser, struct slice input,
                                   struct http1_piece *piece) {
    input = slice_first(input, HEAD_MAX_BYTES);
    size_t removed = has_empty_line(parser, input) ? copy_without_blanks(input, piece->text_room, &input) : 0;
    if (removed)
        parser->searched = 0;
    read_body(parser, input, piece);
    piece->used += removed;
}

void http1_parse_request(struct http1_parser *parser, struct slice input, struct http1_piece *piece) {
    piece->kind = HTTP1_NOTHING;
    piece->used = 0;
    if (parser->state == HTTP1_IN_HEAD)
        read_request_head(parser, input, piece);
    else
        read_body(parser, input, piece);
}

void http1_parse_response(struct http1_parser *parser, struct slice input, bool answers_head,
                          struct http1_piece *piece) {
    piece->kind = HTTP1_NOTHING;
    piece->used = 0;
    if (parser->state == HTTP1_IN_HEAD)
        read_response_head(parser, input, answers_head, piece);
    else if (parser->state == HTTP1_IN_TRAILERS)
        read_response_trailers(parser, input, piece);
    else
        read_body(parser, input, piece);
}
