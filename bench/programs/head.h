/* The few facts that the benchmark needs from an HTTP/1 head. It trusts its input to be well formed. */
#pragma once

#include "base/slice.h"

struct head {
    struct slice first_line;
    uint64_t content_length;
    uint64_t user; /* X-User-Id, which is the key. */
    bool chunked, forwarded, upgrade;
};

/* Returns the length of the head that `bytes` starts with, or 0 if it is not all there. */
size_t head_read(struct head *head, struct slice bytes);
