/* A copy of an object may lie on any cache that its key has ever spilled or failed over to, so a purge must
 * reach them all. The owner goes first, and decides whether the client may purge. Its response is held until
 * the others have answered. */
#include "proxy/exchange.h"

enum { FOLLOWERS_AT_ONCE = 32, HELD_RESPONSE_MAX = 64 * KIB, WITHOUT_CLIENT_MAX = 256 };

struct broadcast {
    struct attempt *owner;
    const struct attempt_events
        *owner_events; /* The owner's handlers, restored when its response is relayed. */
    struct head *head, *trailers;
    struct buffer body;

    struct roster *roster;
    size_t next, followers; /* The next roster entry to ask; open attempts other than the owner's. */
    const char *failure;    /* The first, or NULL. */
    bool has_timed_out;
};

bool exchange_is_broadcast(const struct exchange *exchange) {
    const struct head *request = exchange->request;
    for (size_t i = 0; i < exchange->config->broadcast.count; i++)
        if (slice_equals(request->method, exchange->config->broadcast.items[i]))
            return !request->upgrade.length;
    return false;
}

/* The purge worked, or the cache did not have the object. */
static bool holds_no_copy(unsigned status) {
    return status < 300 || status == 404 || status == 410 || status == 412;
}

static bool refuses_client(unsigned status) {
    return !holds_no_copy(status) && (status < 500 || status == 501);
}

void broadcast_free(struct broadcast *broadcast) {
    head_free(broadcast->head);
    head_free(broadcast->trailers);
    buffer_clear(&broadcast->body);
    roster_release(broadcast->roster);
    free(broadcast);
}

/* ---- The owner's response ---- */

static void hold_data(struct attempt *owner, struct slice data, size_t length) {
    struct buffer *body = &owner->exchange->broadcast->body;
    buffer_append(body, data);
    if (buffer_length(body) >= HELD_RESPONSE_MAX)
        stream_pause(owner->stream, true);
}

static void hold_end(struct attempt *owner, struct fields trailers) {
    owner->exchange->broadcast->trailers = head_clone(&(struct head){.fields = trailers});
}

static void note_failure(struct broadcast *broadcast, const struct failure *failure) {
    broadcast->has_timed_out |= !broadcast->failure && failure->cause == CAUSE_TIMEOUT;
    broadcast->failure = broadcast->failure ? broadcast->failure : failure->detail;
}

/* A connection that ends after the whole response has arrived is no failure. */
static void on_owner_failure(struct attempt *owner, const struct failure *failure) {
    if (owner->state != ATTEMPT_DONE)
        note_failure(owner->exchange->broadcast, failure);
}

static void relay_held_response(struct exchange *exchange) {
    struct broadcast *broadcast = exchange->broadcast;
    struct attempt *owner = broadcast->owner;
    exchange->broadcast = NULL;
    owner->events = broadcast->owner_events;
    exchange_relay_head(owner, broadcast->head);
    if (owner->state == ATTEMPT_DONE) {
        exchange->response_bytes = buffer_length(&broadcast->body);
        stream_send_data(exchange->client, buffer_bytes(&broadcast->body));
        stream_send_end(exchange->client, broadcast->trailers->fields);
        exchange_finish(exchange);
    } else {
        stream_pause(owner->stream, false);
        exchange_relay_data(owner, buffer_bytes(&broadcast->body), buffer_length(&broadcast->body));
    }
    broadcast_free(broadcast);
}

/* ---- The others ---- */

static const struct attempt_events follower_events;

static void start_followers(struct exchange *exchange) {
    struct broadcast *broadcast = exchange->broadcast;
    const struct roster *roster = broadcast->roster;
    while (broadcast->next < roster->count && broadcast->followers < FOLLOWERS_AT_ONCE) {
        const struct roster_entry *entry = &roster->entries[broadcast->next++];
        if (entry->problem || !entry->backend->healthy || entry->backend == attempt_backend(broadcast->owner))
            continue;
        struct attempt *follower = attempt_new(exchange, &follower_events);
        follower->follows = true;
        broadcast->followers++;
        pool_acquire_at(exchange->pool, entry, &follower->ticket);
        attempt_start(follower);
    }
}

static void end_follower(struct attempt *follower) {
    struct exchange *exchange = follower->exchange;
    struct broadcast *broadcast = exchange->broadcast;
    attempt_close(follower);
    broadcast->followers--;
    start_followers(exchange);
    if (broadcast->followers)
        return;
    if (!broadcast->failure) {
        relay_held_response(exchange);
        return;
    }
    exchange->failure = broadcast->failure;
    exchange_give_up(exchange, broadcast->has_timed_out ? 504 : 502,
                     "not every backend has confirmed it, so a copy may remain");
}

/* A follower's error counts only if the owner succeeded. Otherwise the client gets the owner's own error. */
static void on_follower_head(struct attempt *follower, const struct head *response) {
    struct broadcast *broadcast = follower->exchange->broadcast;
    if (head_is_interim(response) || holds_no_copy(response->status) ||
        !holds_no_copy(broadcast->head->status))
        return;
    const char *detail = "it refused or failed a broadcast that the owner had accepted";
    exchange_log_failure(follower->exchange, follower, "", detail);
    note_failure(broadcast, &(struct failure){.cause = CAUSE_REFUSED, .detail = detail});
}

/* The body is read only so that the connection can be reused. */
static void on_follower_data(struct attempt *follower, struct slice data, size_t length) {
    follower->drained += length;
    if (follower->drained > HELD_RESPONSE_MAX)
        end_follower(follower);
}

static void on_follower_end(struct attempt *follower, struct fields trailers) {
    exchange_note_progress(follower->exchange);
    end_follower(follower);
}

static void on_follower_failure(struct attempt *follower, const struct failure *failure) {
    if (follower->state < ATTEMPT_RESPONDING)
        note_failure(follower->exchange->broadcast, failure);
    end_follower(follower);
}

static const struct attempt_events follower_events = {on_follower_head, on_follower_data, on_follower_end,
                                                      on_follower_failure};

bool broadcast_begin(struct attempt *owner, const struct head *response) {
    static const struct attempt_events holding = {NULL, hold_data, hold_end, on_owner_failure};
    struct exchange *exchange = owner->exchange;
    if (refuses_client(response->status))
        return false;
    struct broadcast *broadcast = exchange->broadcast = memory_new(1, sizeof *broadcast);
    broadcast->owner = owner;
    broadcast->roster = roster_hold(pool_slot(exchange->pool)->roster);
    start_followers(exchange);
    if (!broadcast->followers) {
        broadcast_free(broadcast);
        exchange->broadcast = NULL;
        return false;
    }
    broadcast->head = head_clone(response);
    broadcast->owner_events = owner->events;
    owner->events = &holding;
    return true;
}

void broadcast_check(struct exchange *exchange) {
    for (struct attempt *each = exchange->attempt; each != exchange->broadcast->owner; each = each->earlier) {
        if (attempt_backend(each)->frozen) {
            attempt_fail(each, &(struct failure){.cause = CAUSE_TIMEOUT, .detail = "it is frozen"});
            return;
        }
    }
}

/* ---- Without a client ---- */

/* Many clients send a purge and do not wait for its answer. This takes the place of their streams. */
struct no_client {
    struct stream stream;
    size_t index; /* In the thread's array. */
};

static _Thread_local struct {
    struct no_client *all[WITHOUT_CLIENT_MAX];
    size_t count;
} departed;

static void drop_head(struct stream *stream, const struct head *head) {
}

static bool drop_data(struct stream *stream, struct slice data) {
    return true;
}

static void drop_end(struct stream *stream, struct fields trailers) {
}

static void close_no_client(struct stream *stream) {
    size_t index = ((struct no_client *)stream)->index;
    departed.all[index] = departed.all[--departed.count];
    departed.all[index]->index = index;
    free(stream);
}

/* A private connection closes with its client, so a broadcast that may use one cannot go on. */
bool broadcast_outlive_client(struct exchange *exchange) {
    static const struct stream_ops ops = {
        .send_head = drop_head, .send_data = drop_data, .send_end = drop_end, .close = close_no_client};
    if (exchange->phase != PHASE_ATTEMPTING || sign_in_connections(exchange->connection) ||
        departed.count == WITHOUT_CLIENT_MAX)
        return false;
    struct no_client *stand_in = memory_new(1, sizeof *stand_in);
    *stand_in = (struct no_client){{.ops = &ops, .owner = exchange}, departed.count};
    departed.all[departed.count++] = stand_in;
    stream_close(exchange->client);
    exchange->client = &stand_in->stream;
    exchange->connection = NULL;
    exchange->half_closed = false;
    return true;
}

void broadcasts_close_thread(void) {
    while (departed.count)
        exchange_finish(departed.all[0]->stream.owner);
}
