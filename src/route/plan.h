/* What the config says is to be done with a request. Making a plan changes nothing else, so it can be made
 * again once the body has come, on any thread, or only to be shown. */
#pragma once

#include "route/key.h"
#include "route/router.h"

struct plan {
    const struct route_config *route;      /* NULL if none matches, or if the body must tell. */
    const struct destination *destination; /* NULL unless it is forwarded, and it is known where. */
    struct key key;
    uint64_t rate_key;   /* 0 if there is no limit, or if the body must tell. */
    const char *refusal; /* Why it gets an error, or NULL. */
    unsigned status;     /* That error. */
    bool needs_body;     /* The rest of the plan does. */
    struct buffer texts; /* What its templates came to. */
};

/* Refusals that come after a plan is made. */
#define RATE_LIMIT_REACHED "the rate limit is reached"
#define KEY_MISSING "the request has no key, and this pool needs one"
#define BODY_TOO_LARGE "the request's body is larger than max_body"

/* `plan` must be zeroed. */
void plan_make(struct plan *plan, const struct router *router, const struct config *config,
               const struct request_facts *facts);
void plan_free(struct plan *plan);

/* Empty for a template that the plan did not get to. */
struct slice plan_text(const struct plan *plan, const struct text_template *form);

/* Whether the backend gets another target than the client sent. */
static inline bool route_changes_target(const struct route_config *route) {
    return route->strip_prefix || route->rewrite.parts.count;
}

/* That target. */
struct slice plan_target(const struct plan *plan);
