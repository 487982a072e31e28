/* What gRPC adds to HTTP: its statuses, its deadline and its health service. */
#pragma once

#include "base/buffer.h"
#include "http/stream.h"

enum grpc_status {
    GRPC_OK = 0,
    GRPC_CANCELLED = 1,
    GRPC_UNKNOWN = 2,
    GRPC_DEADLINE_EXCEEDED = 4,
    GRPC_PERMISSION_DENIED = 7,
    GRPC_RESOURCE_EXHAUSTED = 8,
    GRPC_UNIMPLEMENTED = 12,
    GRPC_INTERNAL = 13,
    GRPC_UNAVAILABLE = 14,
    GRPC_UNAUTHENTICATED = 16,
};

#define GRPC_TIMEOUT SLICE("grpc-timeout")
#define GRPC_HEALTH_PATH SLICE("/grpc.health.v1.Health/Check")

enum { GRPC_TIMEOUT_SIZE = 9, GRPC_HEALTH_REPLY_SIZE = 7 };

/* gRPC-Web counts too. */
bool is_grpc_call(const struct head *request);
/* What stands for one of ringway's own HTTP errors. */
enum grpc_status grpc_status_for_error(unsigned status);
/* What a client would conclude if its own connection or stream failed so. */
enum grpc_status grpc_status_for_failure(const struct failure *failure);

/* In microseconds; 0 if it has none that is valid. */
uint64_t grpc_read_timeout(const struct head *request);
/* Rounds up. */
char *put_grpc_timeout(char *out, uint64_t microseconds);

/* The body of a health check. An empty name asks after the whole server. */
void grpc_write_health_request(struct buffer *out, struct slice service);
/* Returns NULL if a reply that starts so says SERVING, or else what it does say. */
const char *grpc_read_health_reply(struct slice start);
