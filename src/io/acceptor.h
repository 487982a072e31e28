/* Accepts connections from a listening socket, which other threads may be accepting from too. */
#pragma once

#include "base/address.h"
#include "base/deadline.h"

/* Set the two callbacks and zero the rest. */
struct acceptor {
    /* Takes over `fd`. It may still be called between acceptor_close() and `on_closed`. */
    void (*on_accept)(struct acceptor *acceptor, int fd, const union socket_address *peer);
    /* The acceptor's memory may be released. The listening socket is its owner's to close. */
    void (*on_closed)(struct acceptor *acceptor);

    int fd;
    enum { ACCEPTOR_RUNNING, ACCEPTOR_STOPPING, ACCEPTOR_RESTING } state;
    bool closing;
    struct deadline rest; /* Ends the pause after an error, such as running out of descriptors. */
    void *driver_state;
};

void acceptor_open(struct acceptor *acceptor, int fd);
void acceptor_close(struct acceptor *acceptor);
/* Accepts up to `limit` connections that are already waiting. */
void acceptor_take_waiting(struct acceptor *acceptor, size_t limit);
