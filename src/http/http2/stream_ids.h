/* Which ids a client may still send a head on. A new stream must have a higher id than any before it
 * (RFC 9113, 5.1.1). nghttp2 ignores one that does not, since it could be the trailers of a stream that was
 * just reset, and the client then waits for ever. This remembers enough to tell the two cases apart, most of
 * the time. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A zeroed one has seen no stream. */
struct stream_ids {
    int32_t highest;               /* The highest id that a head has come on. */
    int32_t highest_opened;        /* Below `highest` if that head was refused or ignored. */
    int32_t highest_cut_short;     /* The highest stream that ended before its request had all come. */
    int32_t gap_after, gap_before; /* The client last skipped the ids between these two. */
};

/* Notes a head that is not for an open stream, and returns whether it may have been sent in good faith. */
static inline bool stream_ids_admit(struct stream_ids *ids, int32_t id) {
    if (ids->highest != ids->highest_opened)
        ids->highest_cut_short = ids->highest;
    if (id <= ids->highest)
        return id <= ids->highest_cut_short && (id <= ids->gap_after || id >= ids->gap_before);
    if (id - ids->highest > 2) {
        ids->gap_after = ids->highest;
        ids->gap_before = id;
    }
    ids->highest = id;
    return true;
}
