/* An order of events that a test of the whole program cannot bring about. */
#include "io/acceptor.h"

#include <unistd.h>

#include "io/loop.h"
#include "suite.h"

static union socket_address address;
static struct acceptor acceptor;
static struct task closing;
static struct deadline patience;
static bool is_closed;

static int new_socket(int flags) {
    int fd = socket(AF_INET, SOCK_STREAM | flags, 0);
    if (fd < 0)
        abort();
    return fd;
}

static void connect_client(void) {
    int fd = new_socket(0);
    ck_assert_int_eq(connect(fd, &address.any, sizeof address.v4), 0);
    close(fd);
}

static void close_as_a_client_comes(struct task *task) {
    connect_client();
    acceptor_close(&acceptor);
    loop_stop();
}

static void on_accept(struct acceptor *unused, int fd, const union socket_address *peer) {
    close(fd);
    if (!acceptor.closing)
        task_defer(&closing);
}

static void on_closed(struct acceptor *unused) {
    is_closed = true;
}

static void give_up(struct deadline *deadline) {
    ck_abort_msg("the acceptor did not close");
}

START_TEST(an_acceptor_closes_while_clients_come) {
    for (enum loop_driver driver = LOOP_LIBUV; driver <= LOOP_URING && loop_open(driver, 1024) == 0;
         driver++) {
        int listener = new_socket(SOCK_NONBLOCK);
        is_closed = false;
        address.v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
        ck_assert_int_eq(bind(listener, &address.any, sizeof address.v4), 0);
        ck_assert_int_eq(listen(listener, 16), 0);
        getsockname(listener, &address.any, &(socklen_t){sizeof address});
        for (int i = 0; i < 12; i++)
            connect_client();

        acceptor = (struct acceptor){.on_accept = on_accept, .on_closed = on_closed};
        closing.run = close_as_a_client_comes;
        patience.on_expiry = give_up;
        deadline_set(&patience, 20000);
        acceptor_open(&acceptor, listener);
        loop_run();
        deadline_cancel(&patience);
        loop_close();
        close(listener);
        ck_assert(is_closed);
    }
    ck_assert(is_closed); /* At least one driver opened. */
}
END_TEST

RUN_TESTS("acceptor", an_acceptor_closes_while_clients_come)
