#include "common.h"

#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <time.h>

#include "base/slice.h"

static char **words;
static struct in_addr host;

void program_start(char **arguments) {
    words = arguments + 1;
    if (inet_pton(AF_INET, argument_text("host"), &host) != 1 || ntohl(host.s_addr) >> 24 != IN_LOOPBACKNET)
        errx(2, "host must be an IPv4 loopback address");
    (void)signal(SIGPIPE, SIG_IGN);
    must(prctl(PR_SET_TIMERSLACK, 1), "prctl");
}

static const char *argument_find(const char *name) {
    for (char **word = words; *word; word++) {
        struct slice value = slice_of(*word);
        if (slice_equals(slice_split(&value, '='), slice_of(name)))
            return value.data;
    }
    return NULL;
}

const char *argument_text(const char *name) {
    const char *text = argument_find(name);
    if (!text)
        errx(2, "%s=... is missing", name);
    return text;
}

uint64_t argument_number(const char *name) {
    const char *text = argument_find(name);
    uint64_t number = 0;
    if (text && !slice_to_number(slice_of(text), &number))
        errx(2, "%s must be a whole number", name);
    return number;
}

int must(int result, const char *what) {
    if (result < 0)
        err(1, "%s", what);
    return result;
}

uint64_t clock_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
}

static int socket_open(void) {
    int fd = must(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), "socket");
    must(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)), "TCP_NODELAY");
    return fd;
}

static struct sockaddr_in address_of(uint16_t port) {
    return (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = host};
}

int socket_listen(uint16_t port) {
    int fd = socket_open();
    struct sockaddr_in address = address_of(port);
    must(bind(fd, (struct sockaddr *)&address, sizeof address), "bind");
    must(listen(fd, SOMAXCONN), "listen");
    return fd;
}

uint16_t socket_port(int fd) {
    struct sockaddr_in address = {0};
    must(getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}), "getsockname");
    return ntohs(address.sin_port);
}

int socket_connect(uint16_t port) {
    int fd = socket_open();
    struct sockaddr_in address = address_of(port);
    if (connect(fd, (struct sockaddr *)&address, sizeof address) < 0 && errno != EINPROGRESS)
        err(1, "connect");
    return fd;
}
