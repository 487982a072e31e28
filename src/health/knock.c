/* Making a socket, having the loop watch it and closing it would cost twice as much as the packets. So a
 * socket is used again while knocks follow each other closely, and is looked at on each tick of the clock. */
#include "health/knock.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include "base/macros.h"
#include "io/sock.h"

enum { SPARES_MAX = 512, SPARE_MS = 40 };

/* Sockets of one family that are not connected. */
struct spares {
    int fds[SPARES_MAX];
    size_t count;
    struct deadline expiry;
};

static void close_spares(struct deadline *deadline) {
    struct spares *spares = CONTAINER_OF(deadline, struct spares, expiry);
    while (spares->count)
        close(spares->fds[--spares->count]);
}

static struct spares ipv4_spares = {.expiry.on_expiry = close_spares},
                     ipv6_spares = {.expiry.on_expiry = close_spares};

/* On a socket that connects, TCP_DEFER_ACCEPT holds back the last packet of the handshake. */
static int new_socket(int family) {
    int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0)
        setsockopt(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, &(int){1}, sizeof(int));
    return fd;
}

static void give_back(struct knock *knock) {
    struct spares *spares = knock->spares;
    if (socket_disconnect(knock->fd) && spares->count < SPARES_MAX)
        spares->fds[spares->count++] = knock->fd;
    else
        close(knock->fd);
    deadline_set(&spares->expiry, SPARE_MS);
}

static void look(struct deadline *deadline) {
    struct knock *knock = CONTAINER_OF(deadline, struct knock, look);
    struct pollfd state = {.fd = knock->fd, .events = POLLOUT};
    if (poll(&state, 1, 0) <= 0) {
        deadline_set(deadline, 0);
        return;
    }
    bool is_open = state.revents == POLLOUT;
    if (is_open)
        give_back(knock);
    else
        close(knock->fd);
    knock->on_answer(knock, is_open);
}

/* A socket would keep the interface of a link-local address, or the IPv4 mode of a mapped one, for its next
 * connect. */
static bool leaves_socket_reusable(const union socket_address *address) {
    return address->any.sa_family == AF_INET ||
           (address->any.sa_family == AF_INET6 && !address->v6.sin6_scope_id &&
            !IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr));
}

bool knock_start(struct knock *knock, const union socket_address *address) {
    if (!leaves_socket_reusable(address))
        return false;
    struct spares *spares = knock->spares = address->any.sa_family == AF_INET ? &ipv4_spares : &ipv6_spares;
    knock->fd = spares->count ? spares->fds[--spares->count] : new_socket(address->any.sa_family);
    if (knock->fd < 0)
        return false;
    if (connect(knock->fd, &address->any, socket_address_length(address)) != 0 && errno != EINPROGRESS) {
        close(knock->fd);
        return false;
    }
    knock->look.on_expiry = look;
    deadline_set(&knock->look, 0);
    return true;
}

void knock_cancel(struct knock *knock) {
    if (deadline_is_set(&knock->look))
        close(knock->fd);
    deadline_cancel(&knock->look);
}
