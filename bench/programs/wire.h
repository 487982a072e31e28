/* The event loop of the backend and the generator. They share a core, so it spends as little as it can:
 * one read and one write for a small message, and no copy of a large body that is only counted. */
#pragma once

#include <openssl/ssl.h>

#include "base/buffer.h"

struct wire {
    int fd;
    SSL *tls; /* Optional. The wire frees it. */

    /* Set on a listener alone. */
    void (*on_accept)(struct wire *listener, int fd);
    /* Returns how many bytes it used. It is called again with the rest, until it uses none. */
    size_t (*on_bytes)(struct wire *wire, struct slice bytes);
    /* Follows wire_skip(). */
    void (*on_skipped)(struct wire *wire);
    /* The last call. The wire may be freed or started anew in it. */
    void (*on_closed)(struct wire *wire);

    struct buffer input, output; /* What a callback appends to `output` is sent when the bytes run out. */
    struct slice body;           /* Borrowed, and sent after `output`. */
    uint64_t skipping;
    bool awaits_room;
    bool closing; /* A callback sets it to close the wire. */
};

void wire_start(struct wire *wire);
/* `body` must last, and the one before it must have been sent. */
void wire_send(struct wire *wire, struct slice head, struct slice body);
/* From on_bytes: drops the `count` bytes that follow those it uses. */
void wire_skip(struct wire *wire, uint64_t count);

/* Runs the callbacks of one batch of events. Waits no later than `deadline_ns`, or a tenth of a second. */
void wires_turn(uint64_t deadline_ns);

/* `length` bytes of text that last for ever. */
struct slice filler_new(size_t length);
