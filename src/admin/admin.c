#include "admin/admin.h"

#include "http/reply.h"

struct call {
    struct admin *admin;
    struct stream *stream;
};

static void finish(struct call *call) {
    stream_close(call->stream);
    free(call);
}

static void on_head(void *owner, const struct head *head) {
    struct call *call = owner;
    struct slice path = head_path(head);
    const char *unready = call->admin->host->view().unready;
    if (slice_equals(path, SLICE("/readyz")) && unready)
        reply_error(call->stream, 503, unready);
    else if (slice_equals(path, SLICE("/readyz")) || slice_equals(path, SLICE("/healthz")))
        reply_send(call->stream, 200, NO_FIELDS, SLICE("ok\n"));
    else
        reply_error(call->stream, 404, "there is no such endpoint");
    finish(call);
}

static void on_failure(void *owner, const struct failure *failure) {
    struct call *call = owner;
    if (failure->status)
        reply_error(call->stream, failure->status, failure->detail);
    finish(call);
}

static void on_stream(struct service *service, struct stream *stream, const struct client *client) {
    static const struct stream_events events = {.on_head = on_head, .on_failure = on_failure};
    struct call *call = memory_new(1, sizeof *call);
    *call = (struct call){CONTAINER_OF(service, struct admin, service), stream};
    stream_own(stream, &events, call);
}

void admin_init(struct admin *admin, const struct admin_host *host) {
    admin->host = host;
    admin->service =
        (struct service){.on_stream = on_stream, .request_head_ms = 10000, .client_idle_ms = 75000};
    service_init(&admin->service);
}
