#include "proxy/client_notes.h"

static void release(struct client_attachment *attachment) {
    struct client_notes *notes = CONTAINER_OF(attachment, struct client_notes, attachment);
    private_connections_close(&notes->connections);
    free(notes);
}

struct client_notes *client_notes(struct client *client) {
    struct client_notes *notes = client_notes_if_any(client);
    if (notes)
        return notes;
    notes = memory_new(1, sizeof *notes);
    notes->attachment.release = release;
    list_init(&notes->connections.list);
    client->attachment = &notes->attachment;
    return notes;
}

uint16_t client_listener_port(struct client *client) {
    struct client_notes *notes = client_notes(client);
    if (!notes->knows_port) {
        notes->listener_port = client_local_port(client);
        notes->knows_port = true;
    }
    return notes->listener_port;
}
