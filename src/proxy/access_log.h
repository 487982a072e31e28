/* One worker's part of the access log: it gathers JSON lines, and hands them to the writer in batches. */
#pragma once

#include "base/deadline.h"
#include "base/writer.h"
#include "route/plan.h"

/* A zeroed one is off. */
struct access_log {
    struct writer *writer;
    struct buffer lines;
    struct deadline flush;
};

/* Empty texts, NULL and a status of 0 are logged as null. */
struct access_entry {
    const struct ip *client;
    struct slice method, host, path, request_id;
    unsigned status;
    uint64_t request_bytes, response_bytes; /* Of the bodies. */
    uint64_t duration_us, first_byte_us, waited_us, connect_us;
    bool has_first_byte, spilled, spread;
    const char *pool, *backend, *failure, *protocol, *tls_version;
    struct slice went_before; /* Names of backends, each ended by a NUL. */
    unsigned retries;
    const struct config *config;
    const struct plan *plan;
};

/* Hands over what it has gathered, then uses `writer`, which may be NULL. */
void access_log_use(struct access_log *log, struct writer *writer);
void access_log_add(struct access_log *log, const struct access_entry *entry);
