#include "health/probe.h"

#include <stdio.h>

enum { BODY_READ_MAX = 64 * KIB };

void probe_cancel(struct probe *probe) {
    if (!probe->endpoint)
        return;
    dial_cancel(&probe->dial);
    deadline_cancel(&probe->deadline);
    if (probe->stream)
        stream_close(probe->stream);
    endpoint_leave(probe->endpoint);
    *probe = (struct probe){.on_verdict = probe->on_verdict};
}

/* Once a status has come it decides. The body is read only so that the backend sees a clean close. */
static void conclude(struct probe *probe, enum verdict verdict, const char *detail) {
    char text[32];
    if (probe->status) {
        snprintf(text, sizeof text, "status %u", probe->status);
        verdict = status_list_has(&probe->config->expect, probe->status) ? VERDICT_GOOD : VERDICT_BAD;
        detail = text;
    }
    probe_cancel(probe);
    probe->on_verdict(probe, verdict, detail);
}

static void on_head(void *owner, const struct head *head) {
    struct probe *probe = owner;
    if (!head_is_interim(head))
        probe->status = head->status;
}

static void on_data(void *owner, struct slice data) {
    struct probe *probe = owner;
    probe->body_bytes += data.length;
    if (probe->body_bytes > BODY_READ_MAX)
        conclude(probe, VERDICT_GOOD, NULL);
}

static void on_end(void *owner, struct fields trailers) {
    conclude(owner, VERDICT_GOOD, NULL);
}

static void on_drained(void *owner) {
}

static void on_failure(void *owner, const struct failure *failure) {
    enum cause cause = failure->cause;
    conclude(owner,
             cause == CAUSE_LOCAL     ? VERDICT_UNKNOWN
             : cause == CAUSE_TIMEOUT ? VERDICT_SLOW
                                      : VERDICT_BAD,
             failure->detail);
}

static void on_stream(struct dial *dial, struct stream *stream) {
    static const struct stream_events events = {.on_head = on_head,
                                                .on_data = on_data,
                                                .on_end = on_end,
                                                .on_drained = on_drained,
                                                .on_failure = on_failure};
    struct probe *probe = CONTAINER_OF(dial, struct probe, dial);
    const struct health_config *config = probe->config;
    probe->stream = stream;
    if (!config->enabled || !config->path) {
        conclude(probe, VERDICT_GOOD, NULL);
        return;
    }
    struct field items[2];
    struct head head = {
        .method = SLICE("GET"),
        .target = slice_of(config->path),
        .host = slice_of(config->host ? config->host : probe->endpoint->authority),
        .fields = {items, 0},
    };
    fields_add(&head.fields, SLICE("Host"), head.host, FIELD_HOST);
    fields_add(&head.fields, SLICE("User-Agent"), SLICE("ringway-health/" RINGWAY_VERSION), FIELD_OTHER);
    stream_own(stream, &events, probe);
    stream_send_head(stream, &head);
    stream_send_end(stream, NO_FIELDS);
}

static void on_dial_failure(struct dial *dial, const struct failure *failure) {
    on_failure(CONTAINER_OF(dial, struct probe, dial), failure);
}

static void on_deadline(struct deadline *deadline) {
    conclude(CONTAINER_OF(deadline, struct probe, deadline), VERDICT_SLOW, "the timeout passed");
}

void probe_start(struct probe *probe, struct endpoint *endpoint, const struct health_config *config) {
    probe->config = config;
    probe->endpoint = endpoint_enter(endpoint);
    probe->dial = (struct dial){.on_stream = on_stream, .on_failure = on_dial_failure};
    probe->deadline.on_expiry = on_deadline;
    deadline_set(&probe->deadline, config->timeout_ms);
    dial_start(&probe->dial, endpoint, DIAL_ALONE,
               &(struct timeouts_config){.connect_ms = config->timeout_ms});
}
