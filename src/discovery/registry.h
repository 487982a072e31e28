/* A client for a registry that speaks JSON over HTTP, with one request at a time.
 *
 * A request ends in one of its callbacks, or else fails the source. No proxy is used, and no redirect
 * is followed. */
#pragma once

#include "discovery/record.h"
#include "discovery/rotation.h"

enum {
    REGISTRY_REPLY_TIMEOUT_MS = 10000,
    REGISTRY_WATCH_SECONDS = 60, /* A watch is renewed this often, which finds a server that has hung. */
    REGISTRY_WATCH_MS = REGISTRY_WATCH_SECONDS * 1000,
    REGISTRY_PAUSE_MS = 200, /* Between one watch and the next. */
};

struct registry;

struct registry_request {
    char *target;        /* Path and query. Taken over. */
    json_t *body;        /* Makes it a POST. Taken over. */
    char *fields[2];     /* "Name: value", or NULL. Taken over. */
    char *secret;        /* The token or password that it carries, or NULL. Taken over. */
    uint64_t timeout_ms; /* 0 for REGISTRY_REPLY_TIMEOUT_MS. */

    /* For a whole reply, which is lent. */
    void (*on_reply)(void *context, json_t *reply);

    /* Or for a stream, with a message on each line. A timeout after it has begun is an ordinary end. */
    void (*on_message)(void *context, json_t *message);
    void (*on_end)(void *context);
};

struct registry *registry_new(struct source *source, void *context);
void registry_free(struct registry *registry);
/* For a source with no `address`. `ca`, which is static text, serves unless `tls` names another. */
void registry_set_defaults(struct registry *registry, const char *url, const char *ca);

void registry_send(struct registry *registry, struct registry_request request);
/* These three are for the callbacks, and end the request. */
void registry_cancel(struct registry *registry);
void registry_fail(struct registry *registry, const char *why);
/* Adds the server's own reason, unless that quotes the request's secret. */
void registry_fail_quoting(struct registry *registry, const char *why, struct slice words);
/* A field of the reply that on_reply() has, or "". */
const char *registry_field(struct registry *registry, const char *name);

/* Percent-encodes. Release the result with free(). */
char *registry_escape(const char *text);
/* Gives the request a field of the prefix and the token in the file, if there is one. Returns false after
 * failing. */
bool registry_read_token(struct registry *registry, const char *path, const char *prefix,
                         struct registry_request *request);
