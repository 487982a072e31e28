/* The event loop of the backend and the generator. They share a core, so it spends as little as it can:
 * one read and one write for a small message, and no copy of a large body that is only counted. */
#pragma once

#include <openssl/ssl.h>

#include "base/buffer.h"
#include "head.h"

#define LAST_CHUNK SLICE("0\r\n\r\n")

/* A server-sent event is EVENT_START, the clock_ns() of its sending, and padding. */
#define EVENT_START SLICE("data: ")
enum { EVENT_SIZE = 100, EVENT_STAMP_DIGITS = 18 };

struct wire {
    int fd;
    SSL *tls; /* Optional. The wire frees it. */

    /* Set on a listener alone. */
    void (*on_accept)(struct wire *listener, int fd);
    /* Returns how many bytes it used. It is called again with the rest, until it uses none. */
    size_t (*on_bytes)(struct wire *wire, struct slice bytes);
    /* Optional. Sees the data of each chunk that is skipped, before `body_size` includes it. */
    void (*on_chunk)(struct wire *wire, struct slice data);
    /* Follows wire_skip_body(). */
    void (*on_skipped)(struct wire *wire);
    /* The last call. The wire may be freed or started anew in it. */
    void (*on_closed)(struct wire *wire);

    struct buffer input, output; /* What a callback appends to `output` is sent when the bytes run out. */
    struct slice body;           /* Borrowed, and sent after `output`. */
    uint64_t skipping;           /* Bytes that remain of a body of known size. */
    uint64_t body_size;          /* Of the body that was skipped last. */
    bool skips_chunks;
    bool awaits_room;
    bool closing; /* A callback sets it to close the wire. */
};

void wire_start(struct wire *wire);
/* `body` must last, and the one before it must have been sent. */
void wire_send(struct wire *wire, struct slice head, struct slice body);
/* From on_bytes: drops the body that follows the bytes it uses. */
void wire_skip_body(struct wire *wire, const struct head *head);

/* Runs the callbacks of one batch of events. Waits no later than `deadline_ns`, or a tenth of a second. */
void wires_turn(uint64_t deadline_ns);

/* `length` bytes of text that last for ever. */
struct slice filler_new(size_t length);
/* The same as a chunked body, or as it is if `chunk_size` is 0. */
struct slice filler_in_chunks(size_t length, size_t chunk_size);

/* Accepts one choice of everything, the arguments `cipher` and `group` under TLS 1.3, so that every proxy
 * does the same work or fails. */
SSL_CTX *wire_tls_context_new(const SSL_METHOD *method);
/* Before wire_start(). */
void wire_use_tls(struct wire *wire, SSL_CTX *context);
