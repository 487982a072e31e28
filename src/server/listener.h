/* A listening socket, which all workers share. It stays open through reloads that keep its address. */
#pragma once

#include "base/address.h"
#include "base/memory.h"

struct listener {
    refcount references;
    struct address address;
    int fd;
    bool inherited; /* The service manager keeps it open, and its backlog goes to the next process. */
};

/* Uses the socket that was passed for this address if there is one, and otherwise binds. Returns NULL with
 * errno set. `outgoing` may be NULL, or one of this process's listeners on the same port that is about to
 * close. */
struct listener *listener_open(const struct address *address, const struct listener *outgoing);
struct listener *listener_hold(struct listener *listener);
/* Takes NULL. */
void listener_release(struct listener *listener);

bool listener_has_address(const struct listener *listener, const struct address *address);
