/* Reads HTTP/1 messages, one piece per call. It does no I/O and keeps no input: a head or trailers are read
 * only once they are complete, so the caller presents again whatever was not used. */
#pragma once

#include <llhttp.h>

#include "http/stream.h"

enum http1_state {
    HTTP1_IN_HEAD,
    HTTP1_IN_SIZED_BODY,
    HTTP1_IN_ENDLESS_BODY, /* Ends with the connection. */
    HTTP1_IN_CHUNKS,
    HTTP1_IN_TRAILERS,
    HTTP1_DONE,
};

/* Ready for a head after http1_parser_reset(). */
struct http1_parser {
    enum http1_state state;
    bool keep_alive;    /* The last head allows its connection to be reused. */
    bool has_line;      /* The first line of an unfinished head has been checked. */
    uint32_t searched;  /* How much of an unfinished head is known not to hold its end. */
    uint64_t remaining; /* Bytes left of a sized body, or of the current chunk. */
    llhttp_t llhttp;
};

/* What one call found. Its slices point into the input, or into its own `text_room`. */
struct http1_piece {
    enum { HTTP1_NOTHING, HTTP1_HEAD, HTTP1_DATA, HTTP1_TRAILERS, HTTP1_FAULT } kind;
    size_t used;
    struct head head; /* Trailers are its fields. */
    struct slice data;
    struct failure fault;
    struct field field_room[HEAD_FIELD_ROOM];
    char text_room[HEAD_MAX_BYTES]; /* For a target or fields that had to be rewritten. */
};

static inline void http1_parser_reset(struct http1_parser *parser) {
    parser->state = HTTP1_IN_HEAD;
    parser->has_line = false;
    parser->searched = 0;
}

/* The message is whole once the state is HTTP1_DONE. After an interim response it is HTTP1_IN_HEAD again. */
void http1_parse_request(struct http1_parser *parser, struct slice input, struct http1_piece *piece);
void http1_parse_response(struct http1_parser *parser, struct slice input, bool answers_head,
                          struct http1_piece *piece);

/* How many of the next bytes are data with no framing, which the parser need not see. */
size_t http1_bare_length(const struct http1_parser *parser);
/* Notes that `length` of those bytes have been dealt with. */
void http1_skip(struct http1_parser *parser, size_t length);
