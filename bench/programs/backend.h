/* One process that plays every backend of a pool, each on a port of its own. */
#pragma once

#include "base/list.h"
#include "wire.h"

/* An array of these, one per backend, fills a file that harness/backends.py maps too. */
struct counters {
    uint64_t port;
    uint64_t requests;    /* Answered. An echoed WebSocket message is one. */
    uint64_t connections; /* That carried a request, which leaves out probes. */
    uint64_t unforwarded; /* HTTP/1 requests with no X-Forwarded-For. */
    uint64_t wrong_size;  /* HTTP/1 requests with a body of another size than `upload`. */
    uint64_t misses;
    uint64_t peak_inflight;
};

struct backend {
    struct wire listener;
    struct counters *counters;
    struct cache *cache; /* NULL if it answers at once. */
};

struct connection {
    struct wire wire;
    struct backend *backend;
    bool used;

    /* A request that a cache holds. Its connection is not freed meanwhile. */
    struct list queue;
    uint64_t key, due_ns;
    bool closed;

    /* HTTP/2. */
    int64_t send_window;
    uint32_t unacknowledged;
    struct buffer ended_streams; /* The identifiers of calls that await window. */
};

void connection_count_use(struct connection *connection);
void connection_answer(struct connection *connection);

/* grpc.c: answers every call with one message of `size` bytes. */
void grpc_prepare(size_t size);
size_t grpc_read_preface(struct wire *wire, struct slice bytes);

/* cache.c: delays each answer by whether its key is among those last used. */
struct cache *cache_new(void);
void cache_take(struct connection *connection);
/* Answers what is due, and returns when more will be. */
uint64_t caches_answer(void);
