#pragma once

#include <stdbool.h>
#include <sys/socket.h>

/* Resets a TCP connection and drops what it has not delivered. The socket stays open: a reader gets
 * ECONNRESET, and it can connect again. */
static inline bool socket_disconnect(int fd) {
    return connect(fd, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr)) == 0;
}
