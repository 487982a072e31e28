/* Between heads and HTTP/2's lists of fields. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "base/buffer.h"
#include "http/stream.h"

/* The fields of the head that is arriving. A zeroed one is empty. */
struct field_block {
    struct buffer text;    /* For each field, a prefix and then its name and value. */
    struct buffer cookies; /* Joined, as HTTP/1 wants them. */
    size_t count, bytes;
    bool cookies_never_indexed; /* Any one of them is. */
};

/* Past the limits of a head, a field is only counted. */
void field_block_add(struct field_block *block, struct slice name, struct slice value, bool never_indexed);
bool field_block_is_too_large(const struct field_block *block);
void field_block_clear(struct field_block *block);

/* These fill a head whose fields have HEAD_FIELD_ROOM, from a block that nghttp2 has validated.
 * `ended` says that the frame ended its stream. */
bool field_block_read_request(const struct field_block *block, bool ended, struct head *head,
                              struct failure *failure);
void field_block_read_response(const struct field_block *block, bool ended, bool answers_head,
                               struct head *head);
void field_block_read_trailers(const struct field_block *block, struct head *head);

/* A list for nghttp2, which copies it. */
struct field_list {
    nghttp2_nv *items;
    size_t count, room;
    char digits[DECIMAL_MAX];
};

void field_list_for_request(struct field_list *list, const struct head *head, bool secure);
void field_list_for_response(struct field_list *list, const struct head *head);
void field_list_for_trailers(struct field_list *list, struct fields trailers);
void field_list_free(struct field_list *list);
