/* Between heads and HTTP/2's lists of fields. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "base/buffer.h"
#include "http/stream.h"

#define HEAD_TOO_LARGE "the head is larger than 64 KiB or has more than 256 fields"

/* A head or trailers, collected field by field as nghttp2 decodes and validates them. */
struct field_block;

struct field_block *field_block_new(void);
/* Takes NULL. */
void field_block_free(struct field_block *block);
/* Past the limits of a head, a field is only counted. */
void field_block_add(struct field_block *block, struct slice name, struct slice value, bool never_indexed);
bool field_block_is_too_large(const struct field_block *block);

/* One of these finishes a block, and returns what the block still owns. `ended` says that the frame ended its
 * stream. The first sets `failure->detail` only if the request is to be refused. */
const struct head *field_block_read_request(struct field_block *block, bool ended, struct failure *failure);
const struct head *field_block_read_response(struct field_block *block, bool ended, bool answers_head);
struct fields field_block_read_trailers(struct field_block *block);

/* Fields in nghttp2's form. It copies them, so the list is freed as soon as it has been submitted. */
struct field_list {
    nghttp2_nv *items;
    size_t count, room;
    char digits[DECIMAL_MAX];
};

void field_list_for_request(struct field_list *list, const struct head *head, bool secure);
void field_list_for_response(struct field_list *list, const struct head *head);
void field_list_for_trailers(struct field_list *list, struct fields trailers);
void field_list_free(struct field_list *list);
