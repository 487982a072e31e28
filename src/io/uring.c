/* The fast driver: one system call per turn submits every send and waits for the next completions.
 * libuv's loop is embedded, and runs when its descriptor is ready or it has a timer.
 *
 * A sock reads in one of two ways. Ordinarily a multishot receive fills small buffers that the kernel picks,
 * each lent to the sock for one call. A sock that fills one turns to bulk: it is polled, and read in
 * large pieces, one at a time, so that a slow peer on the other side can stop it at once.
 *
 * A send never waits in the kernel, which would give it a thread of its own once the peer has half-closed.
 * When the socket is full, the sock is polled for room first. */
#include <errno.h>
#include <liburing.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/prefetch.h"
#include "io/driver.h"
#include "io/half_closed.h"
#include "io/uring_wait.h"

enum {
    SUBMISSIONS = 256,
    COMPLETIONS = 8192,
    BUFFER_SIZE = 16 * KIB,                       /* Only what is filled is ever touched. */
    BUFFER_STRIDE = BUFFER_SIZE + 5 * CACHE_LINE, /* So that they do not all start in one cache set. */
    /* Buffers are used in rotation, so only as many circulate as are needed: they then stay in the cache. */
    FIRST_BUFFERS = 32,
    MOST_BUFFERS = 1024,
    /* Or one fast sender could fill every buffer in a turn. Linux before 6.17 refuses the limit. */
    MULTISHOT_LIMIT = 96 * KIB,
    SMALL_READS_TO_LEAVE_BULK = 16,
    ACCEPTS_IN_FLIGHT = 8,
    SENDS_TO_REGISTER = 16,
    TABLE_SIZE_MAX = 16384,

    /* Newer than the oldest liburing that is supported. */
    FEATURE_BUNDLES = 1 << 14, /* Linux 6.10, which also brought the next. */
    ACCEPT_POLL_FIRST = 1 << 2,
};

/* The low bits of a completion's data, whose other bits point to the object. */
enum operation { IGNORE, WAKE_LIBUV, RECEIVE, POLL_INPUT, SEND, CONNECT, ACCEPT, OPERATION_BITS = 7 };

enum send_step {
    SEND_READY,
    SEND_SUBMITTED,
    SEND_FOUND_FULL,
    SEND_POLLING,             /* For room. Its completion is tagged SEND too. */
    SEND_POLLING_HALF_CLOSED, /* The same, outside the ring. */
};

enum receive_step { RECEIVE_NONE, RECEIVE_SUBMITTED, RECEIVE_CANCELLED };

/* A sock, and what the ring is doing for it. */
struct ring_sock {
    struct sock sock;
    enum send_step send : 3;
    enum receive_step receive : 2; /* The multishot receive, or the poll that takes its place. */
    bool receive_is_limited : 1;   /* It was submitted with MULTISHOT_LIMIT. */
    bool awaits_connect : 1;
    bool is_registered : 1;
    uint8_t operations;  /* That the kernel has yet to complete. */
    uint8_t sends;       /* Counted until it is registered. */
    uint8_t small_reads; /* In a row, while it is polled. */
};

_Static_assert(sizeof(struct ring_sock) <= 120, "one byte more costs each idle connection 16");

static struct ring_sock *ring_side(struct sock *sock) {
    return (struct ring_sock *)sock;
}

struct accept_slot {
    struct acceptor *acceptor;
    union socket_address peer;
    socklen_t peer_length;
    bool armed;
};

/* Several single accepts, since a multishot one cannot report each peer's address. */
struct accepts {
    struct accept_slot slots[ACCEPTS_IN_FLIGHT];
    struct deadline next_cancel;
};

static _Thread_local struct {
    struct io_uring ring;
    struct io_uring_buf_ring *lender;
    char *buffers;
    unsigned buffer_count, multishot_limit;
    int table_size;
    bool ran_out_of_buffers, libuv_ready, libuv_watched;
} state;

static struct io_uring_sqe *next_submission(void) {
    struct io_uring_sqe *sqe;
    while (!(sqe = io_uring_get_sqe(&state.ring)))
        io_uring_submit(&state.ring);
    return sqe;
}

static uint64_t tag(const void *object, enum operation operation) {
    return (uintptr_t)object | operation;
}

/* For a submission whose result does not matter. */
static void ignore_result(struct io_uring_sqe *sqe) {
    sqe->user_data = IGNORE;
    sqe->flags |= IOSQE_CQE_SKIP_SUCCESS;
}

static void cancel(const void *object, enum operation operation) {
    struct io_uring_sqe *sqe = next_submission();
    io_uring_prep_cancel64(sqe, tag(object, operation), 0);
    ignore_result(sqe);
}

/* ---- Buffers ---- */

static char *buffer_at(unsigned id) {
    return state.buffers + (size_t)id * BUFFER_STRIDE;
}

static void lend_buffer(unsigned id) {
    io_uring_buf_ring_add(state.lender, buffer_at(id), BUFFER_SIZE, (unsigned short)id, MOST_BUFFERS - 1, 0);
    io_uring_buf_ring_advance(state.lender, 1);
}

static void circulate_buffers(unsigned count) {
    while (state.buffer_count < SMALLER(count, MOST_BUFFERS))
        lend_buffer(state.buffer_count++);
}

static const size_t lender_size = MOST_BUFFERS * sizeof(struct io_uring_buf);
static const size_t mapping_size = lender_size + (size_t)MOST_BUFFERS * BUFFER_STRIDE;

static int register_buffers(void) {
    char *mapping = mmap(NULL, mapping_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    state.lender = memory_check(mapping == MAP_FAILED ? NULL : mapping);
    state.buffers = mapping + lender_size;
    state.buffer_count = 0;
    circulate_buffers(FIRST_BUFFERS);
    struct io_uring_buf_reg request = {.ring_addr = (uintptr_t)mapping, .ring_entries = MOST_BUFFERS};
    return -io_uring_register_buf_ring(&state.ring, &request, 0);
}

/* ---- Socks ---- */

/* A registered descriptor spares each operation a lookup, which repays a connection that lasts. Its place in
 * the table is its number. */
static void register_descriptor(struct ring_sock *self) {
    int fd = self->sock.fd;
    self->is_registered =
        fd < state.table_size && io_uring_register_files_update(&state.ring, (unsigned)fd, &fd, 1) == 1;
}

static void submit_for(struct ring_sock *self, struct io_uring_sqe *sqe, enum operation operation) {
    sqe->flags |= self->is_registered ? IOSQE_FIXED_FILE : 0;
    sqe->user_data = tag(self, operation);
    self->operations++;
}

static void poll_sock(struct ring_sock *self, unsigned events, enum operation operation) {
    struct io_uring_sqe *sqe = next_submission();
    io_uring_prep_poll_add(sqe, self->sock.fd, events);
    submit_for(self, sqe, operation);
}

static void start_receive(struct ring_sock *self) {
    self->receive = RECEIVE_SUBMITTED;
    if (self->sock.polled) {
        poll_sock(self, POLLIN, POLL_INPUT);
        return;
    }
    struct io_uring_sqe *sqe = next_submission();
    io_uring_prep_recv_multishot(sqe, self->sock.fd, NULL, 0, 0);
    sqe->flags |= IOSQE_BUFFER_SELECT;
    sqe->buf_group = 0;
    sqe->file_index = state.multishot_limit; /* The field that newer headers also call optlen. */
    self->receive_is_limited = state.multishot_limit;
    submit_for(self, sqe, RECEIVE);
}

static void cancel_receive(struct ring_sock *self) {
    if (self->receive != RECEIVE_SUBMITTED)
        return;
    cancel(self, self->sock.polled ? POLL_INPUT : RECEIVE);
    self->receive = RECEIVE_CANCELLED;
}

static void start_send(struct ring_sock *self) {
    self->send = SEND_SUBMITTED;
    if (self->sends == SENDS_TO_REGISTER)
        register_descriptor(self);
    if (self->sends <= SENDS_TO_REGISTER)
        self->sends++;
    struct slice bytes = buffer_bytes(&self->sock.sending);
    struct io_uring_sqe *sqe = next_submission();
    io_uring_prep_send(sqe, self->sock.fd, bytes.data, bytes.length,
                       sock_send_flags(&self->sock) | MSG_DONTWAIT);
    submit_for(self, sqe, SEND);
}

static void update_sock(struct sock *sock) {
    struct ring_sock *self = ring_side(sock);
    if (sock->input == INPUT_CONNECTING && !self->awaits_connect) {
        self->awaits_connect = true;
        poll_sock(self, POLLOUT, CONNECT);
    }
    if (self->send == SEND_READY && buffer_length(&sock->sending)) {
        start_send(self);
    } else if (self->send == SEND_FOUND_FULL) {
        self->send = SEND_POLLING;
        poll_sock(self, POLLOUT, SEND);
    }
    if (self->receive == RECEIVE_NONE && sock_wants_input(sock))
        start_receive(self);
    else if (!sock->polled && !sock_wants_input(sock))
        cancel_receive(self);
}

static void close_sock(struct sock *sock) {
    struct ring_sock *self = ring_side(sock);
    /* One by one: cancelling by descriptor searches every operation of the ring. */
    if (sock->input == INPUT_CONNECTING && self->awaits_connect)
        cancel(self, CONNECT);
    if (self->send == SEND_POLLING_HALF_CLOSED)
        half_closed_cancel(sock);
    else if (self->send == SEND_SUBMITTED || self->send == SEND_POLLING)
        cancel(self, SEND);
    cancel_receive(self);
    if (self->is_registered) {
        struct io_uring_sqe *sqe = next_submission();
        io_uring_prep_close_direct(sqe, (unsigned)sock->fd);
        ignore_result(sqe);
    }
    /* Through the ring, so that the number is not reused before earlier submissions have named it. */
    struct io_uring_sqe *sqe = next_submission();
    io_uring_prep_close(sqe, sock->fd);
    ignore_result(sqe);
    sock->fd = -1;
    if (!self->operations)
        sock_free(sock);
}

static void on_receive(struct ring_sock *self, const struct io_uring_cqe *cqe) {
    struct sock *sock = &self->sock;
    unsigned id = cqe->flags >> IORING_CQE_BUFFER_SHIFT;
    if (cqe->res == -ENOBUFS)
        state.ran_out_of_buffers = true;
    else if (cqe->res == -EINVAL && self->receive_is_limited)
        state.multishot_limit = 0;
    else if (cqe->res != -ECANCELED)
        sock_did_receive(sock, buffer_at(id), cqe->res);
    if (cqe->flags & IORING_CQE_F_BUFFER)
        lend_buffer(id);

    if (cqe->res == BUFFER_SIZE && !sock->polled) {
        cancel_receive(self);
        sock->polled = sock->last_read_large = true;
        self->small_reads = 0;
    }
}

static void on_readable(struct ring_sock *self) {
    struct sock *sock = &self->sock;
    if (sock->closed || !sock_wants_input(sock))
        return;
    if (sock_read_now(sock) >= BUFFER_SIZE)
        self->small_reads = 0;
    else if (++self->small_reads == SMALL_READS_TO_LEAVE_BULK)
        sock->polled = false;
}

static void on_send(struct ring_sock *self, int result) {
    if (result == -EAGAIN)
        sock_touch(&self->sock);
    else
        sock_did_send(&self->sock, result);
    self->send = buffer_length(&self->sock.sending) ? SEND_FOUND_FULL : SEND_READY;
}

static void on_room(struct sock *sock) {
    ring_side(sock)->send = SEND_READY;
    sock_touch(sock);
}

static void on_polled_for_room(struct ring_sock *self, int events) {
    if (self->sock.closed || events != POLLRDHUP) {
        on_room(&self->sock);
        return;
    }
    self->send = SEND_POLLING_HALF_CLOSED;
    int error = half_closed_await(&self->sock);
    if (error)
        on_send(self, -error);
}

static void complete_for_sock(struct ring_sock *self, enum operation operation,
                              const struct io_uring_cqe *cqe) {
    if (operation == RECEIVE)
        on_receive(self, cqe);
    else if (operation == SEND && self->send == SEND_SUBMITTED)
        on_send(self, cqe->res);
    else if (operation == SEND)
        on_polled_for_room(self, cqe->res);
    else if (operation == POLL_INPUT)
        on_readable(self);
    else if (!self->sock.closed)
        sock_did_connect(&self->sock);
    if (cqe->flags & IORING_CQE_F_MORE)
        return;
    if (operation == RECEIVE || operation == POLL_INPUT) {
        self->receive = RECEIVE_NONE;
        sock_touch(&self->sock);
    }
    if (--self->operations == 0 && self->sock.fd < 0)
        sock_free(&self->sock);
}

/* ---- Acceptors ---- */

static void arm_accept(struct accept_slot *slot) {
    struct io_uring_sqe *sqe = next_submission();
    slot->peer_length = sizeof slot->peer;
    slot->armed = true;
    io_uring_prep_accept(sqe, slot->acceptor->fd, &slot->peer.any, &slot->peer_length,
                         SOCK_NONBLOCK | SOCK_CLOEXEC);
    /* An accept that finds nothing has already made a socket, and must destroy it. */
    sqe->ioprio |= state.ring.features & FEATURE_BUNDLES ? ACCEPT_POLL_FIRST : 0;
    sqe->user_data = tag(slot, ACCEPT);
}

/* An accept is out of a cancel's reach between finding the socket ready and finding the client taken. */
static void cancel_accepts(struct deadline *deadline) {
    struct accepts *accepts = CONTAINER_OF(deadline, struct accepts, next_cancel);
    for (size_t i = 0; i < ACCEPTS_IN_FLIGHT; i++)
        cancel(&accepts->slots[i], ACCEPT);
    deadline_set(deadline, 0);
}

static void start_acceptor(struct acceptor *acceptor) {
    struct accepts *accepts = acceptor->driver_state = memory_new(1, sizeof *accepts);
    accepts->next_cancel.on_expiry = cancel_accepts;
    for (size_t i = 0; i < ACCEPTS_IN_FLIGHT; i++) {
        accepts->slots[i].acceptor = acceptor;
        arm_accept(&accepts->slots[i]);
    }
}

static void stop_acceptor(struct acceptor *acceptor) {
    cancel_accepts(&((struct accepts *)acceptor->driver_state)->next_cancel);
}

static void on_accept(struct accept_slot *slot, int result) {
    struct acceptor *acceptor = slot->acceptor;
    acceptor_did_accept(acceptor, result, &slot->peer);
    if (acceptor->state == ACCEPTOR_RUNNING) {
        arm_accept(slot);
        return;
    }
    slot->armed = false;
    struct accepts *accepts = acceptor->driver_state;
    for (size_t i = 0; i < ACCEPTS_IN_FLIGHT; i++)
        if (accepts->slots[i].armed)
            return;
    deadline_cancel(&accepts->next_cancel);
    free(accepts);
    acceptor_stopped(acceptor);
}

/* ---- The loop ---- */

static enum operation operation_of(const struct io_uring_cqe *cqe) {
    return cqe->user_data & OPERATION_BITS;
}

static void *object_of(const struct io_uring_cqe *cqe) {
    return (void *)(uintptr_t)(cqe->user_data - operation_of(cqe));
}

static void complete(const struct io_uring_cqe *cqe) {
    enum operation operation = operation_of(cqe);
    void *object = object_of(cqe);
    if (operation == WAKE_LIBUV) {
        state.libuv_ready = true;
        state.libuv_watched = false;
    } else if (operation == ACCEPT) {
        on_accept(object, cqe->res);
    } else if (operation != IGNORE) {
        complete_for_sock(object, operation, cqe);
    }
}

/* A sock is loaded one completion before its owner, since it holds the pointer to that. */
static void prefetch_for(const struct io_uring_cqe *next, const struct io_uring_cqe *after_next) {
    prefetch(object_of(after_next), sizeof(struct ring_sock));
    if (operation_of(next) == RECEIVE) {
        prefetch_start(((const struct sock *)object_of(next))->owner);
        prefetch_start(buffer_at(next->flags >> IORING_CQE_BUFFER_SHIFT));
    }
}

static void complete_all(void) {
    static _Thread_local struct io_uring_cqe *cqes[COMPLETIONS];
    unsigned count = io_uring_peek_batch_cqe(&state.ring, cqes, COMPLETIONS);
    for (unsigned i = 0; i < count; i++) {
        if (i + 2 < count)
            prefetch_for(cqes[i + 1], cqes[i + 2]);
        complete(cqes[i]);
    }
    io_uring_cq_advance(&state.ring, count);
}

static void submit_and_wait(void) {
    if (!state.libuv_watched) {
        struct io_uring_sqe *sqe = next_submission();
        io_uring_prep_poll_add(sqe, uv_backend_fd(loop_uv()), POLLIN);
        sqe->user_data = WAKE_LIBUV;
        state.libuv_watched = true;
    }
    uint64_t next_ms = deadlines_next_ms();
    uint64_t wait_ms = SMALLER(next_ms - SMALLER(next_ms, clock_now_ms()), INT32_MAX);
    int libuv_ms = uv_backend_timeout(loop_uv());
    if (libuv_ms >= 0) {
        wait_ms = SMALLER(wait_ms, (uint64_t)libuv_ms);
        state.libuv_ready = true;
    }
    uring_wait(&state.ring, (int)wait_ms);
    clock_forget();
}

static void run_loop(void) {
    uv_run(loop_uv(), UV_RUN_NOWAIT);
    while (loop_settle()) {
        submit_and_wait();
        complete_all();
        if (state.ran_out_of_buffers)
            circulate_buffers(state.buffer_count * 2);
        if (state.libuv_ready)
            uv_run(loop_uv(), UV_RUN_NOWAIT);
        state.ran_out_of_buffers = state.libuv_ready = false;
    }
    io_uring_submit(&state.ring);
}

static void close_ring(void) {
    io_uring_queue_exit(&state.ring);
    munmap(state.lender, mapping_size);
}

static void close_loop(void) {
    half_closed_close();
    uring_wait_close();
    close_ring();
}

static int open_loop(void) {
    struct io_uring_params parameters = {
        .flags = IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN | IORING_SETUP_SUBMIT_ALL |
                 IORING_SETUP_CQSIZE,
        .cq_entries = COMPLETIONS,
    };
    int error = -io_uring_queue_init_params(SUBMISSIONS, &state.ring, &parameters);
    if (error)
        return error;
    if (!(error = register_buffers()) && !(error = uring_wait_open(&state.ring)) &&
        (error = half_closed_open(on_room)))
        uring_wait_close();
    if (error) {
        close_ring();
        return error;
    }
    io_uring_register_ring_fd(&state.ring);
    /* Before Linux 6.13, a registered socket stays open after its close for as long as any older operation is
     * pending. This feature of 6.15 is the nearest sign. */
    state.table_size = parameters.features & FEATURE_NO_IOWAIT ? SMALLER(getdtablesize(), TABLE_SIZE_MAX) : 0;
    io_uring_register_files_sparse(&state.ring, (unsigned)state.table_size);
    state.libuv_watched = false;
    state.multishot_limit = MULTISHOT_LIMIT;
    return 0;
}

const struct driver uring_driver = {
    .sock_size = sizeof(struct ring_sock),
    .open = open_loop,
    .run = run_loop,
    .close = close_loop,
    .sock_update = update_sock,
    .sock_close = close_sock,
    .acceptor_start = start_acceptor,
    .acceptor_stop = stop_acceptor,
};
