/* HTTP/1 load of the kinds that wrk cannot make, or cannot check.
 *
 *   host, port, connections
 *   heads        a file of request heads, which are sent in turn
 *   upload       bytes to send after each head
 *   chunk        the size of an upload's chunks, if it has any
 *   body         bytes that each response must have
 *   requests     stop after this many; otherwise SIGINT stops it
 *   rate         requests a second, each timed from when it was due; otherwise one follows another
 *   poisson=1    with `rate`: they come at random, and not evenly
 *   reconnect=1  one request on each connection
 *   websocket=1  upgrade, then count each echoed message as a request
 *   events=1     a response is a stream of events, and each is timed from when the backend sent it
 *   tls=1        with `cipher` and `group`: TLS 1.3, and every handshake must be a full one
 *   resume=1     with `tls`: each connection but a client's first must resume the session of the one before
 *
 * SIGUSR1 forgets the latencies so far. The result is one line of JSON. */
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/list.h"
#include "base/memory.h"
#include "common.h"
#include "head.h"
#include "wire.h"

enum { MESSAGE_SIZE = 100, STALLED_NS = NS_PER_SECOND };

struct client {
    struct wire wire;
    struct list idle;
    uint64_t due_ns;      /* Of the request in flight, or 0. */
    SSL_SESSION *session; /* To resume. */
    bool upgraded;
};

static struct {
    uint16_t port;
    uint64_t body, requests, rate;
    bool poisson, reconnect, websocket, events, resume;
    SSL_CTX *tls;
    struct slice *heads, upload, message;
    size_t head_count;
} plan;

static struct {
    double next_ns; /* From the start, under a `rate`. */
    uint64_t start_ns, begun, ended, errors;
    const char *first_error;
    struct buffer latencies_ns; /* Of uint64_t. */
    struct list idle;
} run;

static volatile sig_atomic_t stopping, forgetting;

static void count_error(const char *what) {
    if (!run.errors++)
        run.first_error = what;
}

static struct client *client_of(struct wire *wire) {
    return CONTAINER_OF(wire, struct client, wire);
}

static void record_latency(const struct client *client) {
    uint64_t latency_ns = clock_ns() - client->due_ns;
    buffer_append(&run.latencies_ns, (struct slice){(const char *)&latency_ns, sizeof latency_ns});
}

static void end_request(struct client *client) {
    record_latency(client);
    client->due_ns = 0;
    run.ended++;
}

static void check_session(struct client *client) {
    SSL *tls = client->wire.tls;
    if (SSL_session_reused(tls) != (client->session != NULL))
        count_error(client->session ? "a full handshake" : "a resumed handshake");
    if (plan.resume) {
        SSL_SESSION_free(client->session);
        client->session = SSL_get1_session(tls);
        SSL_set_shutdown(tls, SSL_SENT_SHUTDOWN); /* Or SSL_free() would revoke the session. */
    }
}

static void on_response_end(struct wire *wire) {
    struct client *client = client_of(wire);
    end_request(client);
    if (!plan.websocket && wire->body_size != plan.body)
        count_error("a body of the wrong size");
    if (wire->tls)
        check_session(client);
    if (plan.reconnect)
        wire->closing = true;
    else
        list_append(&run.idle, &client->idle);
}

static size_t give_up(struct wire *wire, const char *what) {
    struct client *client = client_of(wire);
    count_error(what);
    if (client->due_ns)
        end_request(client);
    wire->closing = true;
    return 0;
}

/* A mask of zeros leaves the payload as it is, and the echo is then easy to compare. */
static void send_message(struct wire *wire) {
    static const char frame_head[] = {(char)0x82, (char)(0x80 | MESSAGE_SIZE), 0, 0, 0, 0};
    wire_send(wire, (struct slice){frame_head, sizeof frame_head}, plan.message);
}

static size_t read_echo(struct wire *wire, struct slice bytes) {
    const size_t payload_at = 2;
    if (bytes.length < payload_at + MESSAGE_SIZE)
        return 0;
    if (!client_of(wire)->due_ns || !slice_equals(slice_after(bytes, payload_at), plan.message))
        return give_up(wire, "a wrong echo");
    on_response_end(wire);
    return bytes.length;
}

/* A proxy may join events into one chunk, or split one. A stamp that is split is left out. */
static void time_events(struct wire *wire, struct slice data) {
    size_t first = (EVENT_SIZE - wire->body_size % EVENT_SIZE) % EVENT_SIZE + EVENT_START.length;
    for (size_t at = first; at + EVENT_STAMP_DIGITS <= data.length; at += EVENT_SIZE) {
        if (slice_to_number((struct slice){data.data + at, EVENT_STAMP_DIGITS}, &client_of(wire)->due_ns))
            record_latency(client_of(wire));
        else
            count_error("a garbled event");
    }
}

static size_t read_response(struct wire *wire, struct slice bytes) {
    struct head head;
    size_t length = head_read(&head, bytes);
    if (!length)
        return 0;
    if (!client_of(wire)->due_ns)
        return give_up(wire, "a response to no request");
    if (!slice_starts_with(head.first_line, plan.websocket ? SLICE("HTTP/1.1 101") : SLICE("HTTP/1.1 200")))
        return give_up(wire, "a wrong status");
    if (plan.websocket) {
        client_of(wire)->upgraded = true;
        wire->on_bytes = read_echo;
        send_message(wire);
    } else {
        wire_skip_body(wire, &head);
    }
    return length;
}

static void client_reset(struct client *client) {
    list_remove(&client->idle);
    *client = (struct client){.wire.fd = -1, .session = client->session};
    list_append(&run.idle, &client->idle);
}

static void on_closed(struct wire *wire) {
    if (client_of(wire)->due_ns)
        give_up(wire, "a connection closed before its response");
    else if (list_is_linked(&client_of(wire)->idle))
        count_error("a kept-alive connection closed");
    client_reset(client_of(wire));
}

static void client_connect(struct client *client) {
    struct wire *wire = &client->wire;
    *wire = (struct wire){.fd = socket_connect(plan.port),
                          .on_bytes = read_response,
                          .on_chunk = plan.events ? time_events : NULL,
                          .on_skipped = on_response_end,
                          .on_closed = on_closed};
    if (plan.tls) {
        wire_use_tls(wire, plan.tls);
        if (client->session)
            SSL_set_session(wire->tls, client->session);
    }
    wire_start(wire);
}

/* Begins every request that is due and has a connection. Returns when to come back, events aside. */
static uint64_t begin_requests(void) {
    while (!list_is_empty(&run.idle) && (!plan.requests || run.begun < plan.requests)) {
        uint64_t now_ns = clock_ns();
        uint64_t due_ns = plan.rate ? run.start_ns + (uint64_t)run.next_ns : now_ns;
        if (due_ns > now_ns)
            return due_ns;
        struct client *client = CONTAINER_OF(list_pop(&run.idle), struct client, idle);
        client->due_ns = due_ns;
        if (client->wire.fd < 0)
            client_connect(client);
        if (client->upgraded)
            send_message(&client->wire);
        else
            wire_send(&client->wire, plan.heads[run.begun % plan.head_count], plan.upload);
        run.begun++;
        if (plan.rate)
            run.next_ns += (plan.poisson ? -log(1 - drand48()) : 1) * NS_PER_SECOND / (double)plan.rate;
    }
    return UINT64_MAX;
}

static void load_heads(const char *path) {
    int fd = must(open(path, O_RDONLY), path);
    size_t size = (size_t)lseek(fd, 0, SEEK_END);
    char *text = memory_new(size + 1, 1);
    if (pread(fd, text, size, 0) != (ssize_t)size)
        err(1, "%s", path);
    close(fd);

    struct buffer heads = {0};
    struct slice rest = {text, size};
    for (size_t length; (length = head_read(&(struct head){0}, rest)); rest = slice_after(rest, length)) {
        struct slice head = slice_first(rest, length);
        buffer_append(&heads, (struct slice){(const char *)&head, sizeof head});
        plan.head_count++;
    }
    if (!plan.head_count)
        errx(1, "%s holds no request", path);
    plan.heads = (void *)heads.block;
}

static int compare_numbers(const void *a, const void *b) {
    return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

static void print_result(void) {
    uint64_t *latencies_ns = (void *)run.latencies_ns.block;
    size_t count = buffer_length(&run.latencies_ns) / sizeof *latencies_ns;
    if (!count)
        errx(1, "no response came");
    qsort(latencies_ns, count, sizeof *latencies_ns, compare_numbers);
    uint64_t sum_ns = 0;
    for (size_t i = 0; i < count; i++)
        sum_ns += latencies_ns[i];
    printf("{\"errors\": %" PRIu64 ", \"first_error\": \"%s\", \"p50_ns\": %" PRIu64 ", \"p99_ns\": %" PRIu64
           ", \"mean_ns\": %" PRIu64 "}\n",
           run.errors, run.errors ? run.first_error : "", latencies_ns[count / 2],
           latencies_ns[count * 99 / 100], sum_ns / count);
}

static void on_signal(int number) {
    if (number == SIGINT)
        stopping = true;
    else
        forgetting = true;
}

int main(int count, char **arguments) {
    program_start(arguments);
    (void)signal(SIGINT, on_signal);
    (void)signal(SIGUSR1, on_signal);
    plan.port = (uint16_t)argument_number("port");
    plan.body = argument_number("body");
    plan.requests = argument_number("requests");
    plan.rate = argument_number("rate");
    plan.poisson = argument_number("poisson");
    plan.reconnect = argument_number("reconnect");
    plan.websocket = argument_number("websocket");
    plan.events = argument_number("events");
    plan.resume = argument_number("resume");
    plan.tls = argument_number("tls") ? wire_tls_context_new(TLS_client_method()) : NULL;
    plan.upload = filler_in_chunks(argument_number("upload"), argument_number("chunk"));
    plan.message = filler_new(MESSAGE_SIZE);
    load_heads(argument_text("heads"));

    size_t client_count = argument_number("connections");
    struct client *clients = memory_new(client_count, sizeof *clients);
    list_init(&run.idle);
    for (size_t i = 0; i < client_count; i++)
        client_reset(&clients[i]);

    run.start_ns = clock_ns();
    while (!stopping && (!plan.requests || run.ended < plan.requests)) {
        wires_turn(begin_requests());
        if (forgetting) {
            forgetting = false;
            buffer_clear(&run.latencies_ns);
        }
    }
    for (size_t i = 0; i < client_count; i++)
        if (clients[i].due_ns && clock_ns() - clients[i].due_ns > STALLED_NS)
            give_up(&clients[i].wire, "no response for a second");
    print_result();
    return 0;
}
