/* Undoes a request's Content-Encoding, for its key alone. Any thread may use it. */
#pragma once

#include "base/buffer.h"
#include "http/message.h"

enum decoding { DECODED, DECODING_TOO_LARGE, DECODING_OVER_BUDGET };

struct decoded {
    struct slice text;    /* The body itself if it has no coding, or one that zlib cannot read. */
    struct buffer memory; /* Charged to the body budget. */
};

/* Call decoded_free() whatever the result. */
enum decoding decode_body(struct decoded *decoded, const struct head *request, struct slice body,
                          size_t limit);
void decoded_free(struct decoded *decoded);
