/* Gets a stream to a backend, on one of this thread's pooled connections or on a new one. */
#pragma once

#include "http/stream.h"
#include "pool/endpoint.h"

enum dial_mode {
    DIAL_POOLED,
    DIAL_FRESH,   /* Not on a connection that is already open. */
    DIAL_UPGRADE, /* On an HTTP/1 connection of its own, whatever the pool's protocol. */
    DIAL_PROBE,   /* On a connection of its own. */
};

/* A wait for a connection. Set the callbacks and zero the rest. One of them is called, from the loop. */
struct dial {
    void (*on_stream)(struct dial *dial, struct stream *stream);
    void (*on_failure)(struct dial *dial, const struct failure *failure);
    struct list link;
    struct connection *connection;
};

/* Returns the stream if a connection is ready. Otherwise returns NULL, and `dial` waits. */
struct stream *dial_start(struct dial *dial, struct endpoint *endpoint, enum dial_mode mode,
                          const struct timeouts_config *timeouts);
/* Does nothing to a dial that is not waiting. */
void dial_cancel(struct dial *dial);

/* Once on each thread, before its first dial and after its last stream. */
void dial_open_thread(void);
void dial_close_thread(void);
