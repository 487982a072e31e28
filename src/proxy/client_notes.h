/* What the proxy remembers about a client's connection between its requests. Most connections need nothing,
 * so the notes are allocated on first use. They are freed when the client closes. */
#pragma once

#include "dial/dial.h"
#include "http/client.h"

struct client_notes {
    struct client_attachment attachment;
    struct private_connections connections; /* To backends; see sign_in.h. */
    uint16_t listener_port;                 /* 0 on a Unix socket. */
    bool knows_port, has_signed_in;
};

/* Allocates them if the client has none yet. */
struct client_notes *client_notes(struct client *client);
/* Asks the kernel once for each connection. */
uint16_t client_listener_port(struct client *client);

/* NULL if the client has none. */
static inline struct client_notes *client_notes_if_any(const struct client *client) {
    return client->attachment ? CONTAINER_OF(client->attachment, struct client_notes, attachment) : NULL;
}
