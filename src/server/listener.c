#include "server/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/json.h"
#include "server/host.h"

enum { BACKLOG = 65535 }; /* The kernel lowers it to net.core.somaxconn. */

static void set_option(int fd, int level, int option, bool value) {
    setsockopt(fd, level, option, &(int){value}, sizeof(int));
}

static bool is_wildcard(const union socket_address *socket) {
    return (socket->any.sa_family == AF_INET && socket->v4.sin_addr.s_addr == INADDR_ANY) ||
           (socket->any.sa_family == AF_INET6 && IN6_IS_ADDR_UNSPECIFIED(&socket->v6.sin6_addr));
}

bool listener_read_address(int fd, struct address *address) {
    union socket_address bound = {0};
    bool is_socket = getsockname(fd, &bound.any, &(socklen_t){sizeof bound}) == 0;
    address_from_socket(address, &bound);
    return is_socket;
}

/* "ListenStream=80" passes a socket for every address, which also stands for "0.0.0.0:80". */
int listener_inherited_fd(const struct address *address) {
    int found = -1;
    for (int fd = FIRST_INHERITED_FD; fd < FIRST_INHERITED_FD + host_inherited_count(); fd++) {
        struct address passed;
        if (!listener_read_address(fd, &passed))
            continue;
        if (socket_address_equals(&passed.socket, &address->socket))
            return fd;
        if (is_wildcard(&passed.socket) && is_wildcard(&address->socket) && passed.port == address->port)
            found = fd;
    }
    return found;
}

/* A socket file outlives a process that was killed. One that another process listens on is left. */
static void remove_if_abandoned(const union socket_address *address) {
    struct stat file;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return;
    if (lstat(address->local.sun_path, &file) == 0 && S_ISSOCK(file.st_mode) &&
        connect(fd, &address->any, socket_address_length(address)) != 0 && errno == ECONNREFUSED)
        unlink(address->local.sun_path);
    close(fd);
}

static int bind_socket(const struct address *address, bool beside_own) {
    union socket_address local = address->socket;
    int fd = socket(local.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 && errno == EAFNOSUPPORT && address->kind == ADDRESS_ANY) {
        local.v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(address->port)};
        fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    }
    if (fd < 0)
        return -1;
    if (address->kind == ADDRESS_UNIX)
        remove_if_abandoned(&local);
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, true);
    set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, address->kind != ADDRESS_ANY);
    set_option(fd, SOL_SOCKET, SO_REUSEPORT, beside_own);
    bool listening = bind(fd, &local.any, socket_address_length(&local)) == 0 && listen(fd, BACKLOG) == 0;
    int error = errno;
    set_option(fd, SOL_SOCKET, SO_REUSEPORT, false);
    if (!listening)
        close(fd);
    errno = error;
    return listening ? fd : -1;
}

static struct listener *listener_new(const struct address *address, int fd, bool inherited) {
    struct listener *listener = memory_new(1, sizeof *listener);
    *listener = (struct listener){.references = 1, .address = *address, .fd = fd, .inherited = inherited};
    return listener;
}

struct listener *listener_open(const struct address *address, bool beside_own) {
    int inherited = listener_inherited_fd(address);
    int fd = inherited >= 0 ? inherited : bind_socket(address, beside_own);
    if (fd < 0)
        return NULL;
    fcntl(fd, F_SETFL, O_NONBLOCK);
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, true); /* Accepted sockets inherit it. */
    return listener_new(address, fd, inherited >= 0);
}

json_t *listener_record(const struct listener *listener, int fd) {
    return json_pack("{si sb so}", "fd", fd, "inherited", listener->inherited, "address",
                     text_json(listener->address.text));
}

/* Only the text tells ":80" from "[::]:80", and only the socket has the whole of a relative path. */
struct listener *listener_from_record(const json_t *record) {
    int fd = (int)count_at(record, "fd");
    struct address address;
    if (address_parse(&address, slice_of(text_at(record, "address"))) || address.kind != ADDRESS_ANY)
        listener_read_address(fd, &address);
    return listener_new(&address, fd, flag_at(record, "inherited"));
}

struct listener *listener_hold(struct listener *listener) {
    refcount_raise(&listener->references);
    return listener;
}

void listener_release(struct listener *listener) {
    if (!listener || !refcount_lower(&listener->references))
        return;
    if (!listener->inherited)
        close(listener->fd);
    if (!listener->inherited && listener->address.kind == ADDRESS_UNIX)
        remove_if_abandoned(&listener->address.socket);
    free(listener);
}

bool listener_has_address(const struct listener *listener, const struct address *address) {
    return listener->address.kind == address->kind &&
           socket_address_equals(&listener->address.socket, &address->socket);
}

void listener_share_port(const struct listener *listener, bool shared) {
    set_option(listener->fd, SOL_SOCKET, SO_REUSEPORT, shared);
}

bool listener_covers(const struct listener *wide, const struct listener *narrow) {
    const struct address *a = &wide->address, *b = &narrow->address;
    bool same_family = a->socket.any.sa_family == b->socket.any.sa_family && b->kind != ADDRESS_ANY;
    return a->port == b->port && is_wildcard(&a->socket) && (a->kind == ADDRESS_ANY || same_family);
}
