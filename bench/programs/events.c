/* A backend that answers with a stream of events. Arguments: events (in each response), and event_rate (how
 * many go out in a second, to the open streams in turn). Each is written by itself, as a chunk. */
#include <inttypes.h>

#include "backend.h"
#include "common.h"

static struct list streams = {&streams, &streams};
static uint64_t events_per_response, interval_ns, due_ns;

void events_prepare(void) {
    events_per_response = argument_number("events");
    interval_ns = NS_PER_SECOND / argument_number("event_rate");
}

void events_begin(struct connection *connection) {
    if (list_is_empty(&streams))
        due_ns = clock_ns() + interval_ns;
    connection->events_left = events_per_response;
    list_append(&streams, &connection->queue);
    wire_send(&connection->wire,
              SLICE("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nCache-Control: no-cache\r\n"
                    "Transfer-Encoding: chunked\r\n\r\n"),
              SLICE_EMPTY);
}

static void send_event(struct connection *connection) {
    if (connection->closed) {
        free(connection);
        return;
    }
    const int padding = EVENT_SIZE - (int)(EVENT_START.length + EVENT_STAMP_DIGITS + strlen("\n\n"));
    buffer_format(&connection->wire.output, "%x\r\n%s%0*" PRIu64 "%*s\n\n\r\n", EVENT_SIZE, EVENT_START.data,
                  EVENT_STAMP_DIGITS, clock_ns(), padding, "");
    connection->backend->counters->requests++;
    if (--connection->events_left)
        list_append(&streams, &connection->queue);
    wire_send(&connection->wire, connection->events_left ? SLICE_EMPTY : LAST_CHUNK, SLICE_EMPTY);
}

uint64_t events_send(void) {
    for (uint64_t now_ns = clock_ns(); !list_is_empty(&streams) && due_ns <= now_ns; due_ns += interval_ns)
        send_event(CONTAINER_OF(list_pop(&streams), struct connection, queue));
    return list_is_empty(&streams) ? UINT64_MAX : due_ns;
}
