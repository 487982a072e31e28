/* The floor: gives each client a backend connection of its own and passes bytes on, reading none of them.
 *
 * Arguments: host, port, backend_ports (with commas), and either buffer (bytes) or pipe (bytes).
 * With `batch`, a turn waits briefly for that many completions, which trades latency for fewer wake-ups.
 *
 * With `buffer`, a turn is one system call: every receive is multishot, and each buffer is sent as it is
 * and goes straight back to the kernel. That holds only while sends complete at once, which they do for
 * small messages; if one does not, the relay ends. With `pipe`, bytes are spliced and never copied. */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/slice.h"
#include "common.h"

enum {
    MAX_FILES = 8192,
    MAX_BUFFERS = 4096,
    SUBMISSION_ENTRIES = 128,
    BATCH_WAIT_NS = 200 * NS_PER_US,
    /* Buffers are used in turn, so the fewer there are, the warmer. More are added when they run out. */
    BUFFER_STEP = 32,
};

enum operation { ACCEPT, RECEIVE, SEND, POLL };

/* By descriptor, which is also its place among the ring's registered files. */
static struct end {
    int other;
    bool ended;
    int pipe[2]; /* Of bytes on their way to `other`. */
    size_t piped;
} ends[MAX_FILES];

static struct io_uring ring;
static struct io_uring_buf_ring *buffer_ring;
static char *buffers;
static unsigned buffer_size, buffer_count, pipe_size;
static int buffers_returned;

static void check(int result, const char *what) {
    if (result < 0)
        errx(1, "%s: %s", what, strerror(-result));
}

static struct io_uring_sqe *next_entry(void) {
    if (!io_uring_sq_space_left(&ring))
        check(io_uring_submit(&ring), "submit");
    return io_uring_get_sqe(&ring);
}

static void label(struct io_uring_sqe *entry, enum operation operation, unsigned flags) {
    io_uring_sqe_set_flags(entry, flags);
    io_uring_sqe_set_data64(entry, (uint64_t)entry->fd << 8 | operation);
}

static char *buffer_at(unsigned id) {
    return buffers + (size_t)id * buffer_size;
}

static void return_buffer(unsigned id) {
    io_uring_buf_ring_add(buffer_ring, buffer_at(id), buffer_size, (unsigned short)id, MAX_BUFFERS - 1,
                          buffers_returned++);
}

static void add_buffers(void) {
    for (int i = 0; i < BUFFER_STEP && buffer_count < MAX_BUFFERS; i++)
        return_buffer(buffer_count++);
}

static void *map(size_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        err(1, "mmap");
    madvise(memory, size, MADV_HUGEPAGE);
    return memory;
}

static void buffers_start(void) {
    buffers = map((size_t)MAX_BUFFERS * buffer_size);
    buffer_ring = map(MAX_BUFFERS * sizeof(struct io_uring_buf));
    struct io_uring_buf_reg registration = {.ring_addr = (uintptr_t)buffer_ring, .ring_entries = MAX_BUFFERS};
    check(io_uring_register_buf_ring(&ring, &registration, 0), "buffer ring");
    add_buffers();
}

static void start_reading(int fd) {
    struct io_uring_sqe *entry = next_entry();
    if (pipe_size) {
        io_uring_prep_poll_multishot(entry, fd, POLLIN | POLLOUT);
        label(entry, POLL, IOSQE_FIXED_FILE);
        return;
    }
    io_uring_prep_recv_multishot(entry, fd, NULL, 0, 0);
    /* So that it takes no buffer until the sends submitted with it have been copied. */
    entry->ioprio |= IORING_RECVSEND_POLL_FIRST;
    entry->buf_group = 0;
    label(entry, RECEIVE, IOSQE_FIXED_FILE | IOSQE_BUFFER_SELECT);
}

static void open_end(int fd, int other) {
    if (fd >= MAX_FILES)
        errx(1, "too many connections");
    ends[fd] = (struct end){.other = other};
    check(io_uring_register_files_update(&ring, (unsigned)fd, &fd, 1), "register a file");
    if (pipe_size) {
        must(pipe2(ends[fd].pipe, O_NONBLOCK), "pipe");
        must(fcntl(ends[fd].pipe[0], F_SETPIPE_SZ, pipe_size), "pipe size");
    }
    start_reading(fd);
}

/* Descriptors stay open until the relay ends, so that a late completion never meets a new connection. */
static void finish(int fd) {
    ends[fd].ended = true;
    shutdown(ends[fd].other, SHUT_WR);
}

static void on_receive(int fd, const struct io_uring_cqe *completion) {
    if (completion->res > 0) {
        unsigned id = completion->flags >> IORING_CQE_BUFFER_SHIFT;
        struct io_uring_sqe *entry = next_entry();
        io_uring_prep_send(entry, ends[fd].other, buffer_at(id), (size_t)completion->res,
                           MSG_DONTWAIT | MSG_WAITALL);
        label(entry, SEND, IOSQE_FIXED_FILE | IOSQE_CQE_SKIP_SUCCESS);
        return_buffer(id);
    } else if (completion->res == -ENOBUFS) {
        add_buffers();
    } else {
        finish(fd);
        return;
    }
    if (!(completion->flags & IORING_CQE_F_MORE))
        start_reading(fd);
}

/* Called directly, since io_uring would hand each splice to a thread. */
static void splice_from(int fd) {
    struct end *end = &ends[fd];
    while (!end->ended) {
        bool filling = !end->piped;
        ssize_t count = filling ? splice(fd, NULL, end->pipe[1], NULL, pipe_size, SPLICE_F_NONBLOCK)
                                : splice(end->pipe[0], NULL, end->other, NULL, end->piped, SPLICE_F_NONBLOCK);
        if (count > 0)
            end->piped = filling ? (size_t)count : end->piped - (size_t)count;
        else if (count < 0 && errno == EAGAIN)
            return;
        else
            finish(fd);
    }
}

static void on_poll(int fd, const struct io_uring_cqe *completion) {
    check(completion->res, "poll");
    if (completion->res & POLLIN && !ends[fd].piped)
        splice_from(fd);
    if (ends[ends[fd].other].piped)
        splice_from(ends[fd].other);
    if (!(completion->flags & IORING_CQE_F_MORE))
        start_reading(fd);
}

static uint16_t next_backend_port(void) {
    static struct slice rest;
    if (!rest.length)
        rest = slice_of(argument_text("backend_ports"));
    uint64_t port;
    if (!slice_to_number(slice_split(&rest, ','), &port))
        errx(2, "backend_ports must be numbers with commas between");
    return (uint16_t)port;
}

static void on_completion(const struct io_uring_cqe *completion) {
    int fd = (int)(completion->user_data >> 8);
    switch ((enum operation)(completion->user_data & 0xff)) {
    case ACCEPT: {
        check(completion->res, "accept");
        int backend = socket_connect(next_backend_port());
        open_end(completion->res, backend);
        open_end(backend, completion->res);
        break;
    }
    case RECEIVE:
        on_receive(fd, completion);
        break;
    case SEND:
        if (completion->res != -EPIPE && completion->res != -ECONNRESET)
            errx(1, "a send did not complete at once");
        break;
    case POLL:
        on_poll(fd, completion);
        break;
    }
}

static void submit_and_wait(unsigned batch) {
    struct io_uring_cqe *first;
    struct __kernel_timespec limit = {.tv_nsec = BATCH_WAIT_NS};
    int result = batch > 1 ? io_uring_submit_and_wait_timeout(&ring, &first, batch, &limit, NULL)
                           : io_uring_submit_and_wait(&ring, 1);
    check(result == -EINTR || result == -ETIME ? 0 : result, "wait");
}

int main(int count, char **arguments) {
    program_start(arguments);
    unsigned batch = (unsigned)argument_number("batch");
    pipe_size = (unsigned)argument_number("pipe");
    /* One cache line more keeps the starts of the buffers from competing for the same cache sets. */
    buffer_size = (unsigned)argument_number("buffer") + CACHE_LINE;

    struct io_uring_params parameters = {.flags = IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN |
                                                  IORING_SETUP_SUBMIT_ALL | IORING_SETUP_CQSIZE,
                                         .cq_entries = MAX_BUFFERS};
    check(io_uring_queue_init_params(SUBMISSION_ENTRIES, &ring, &parameters), "io_uring");
    check(io_uring_register_ring_fd(&ring), "register the ring");
    check(io_uring_register_files_sparse(&ring, MAX_FILES), "register files");
    buffers_start();

    struct io_uring_sqe *entry = next_entry();
    io_uring_prep_multishot_accept(entry, socket_listen((uint16_t)argument_number("port")), NULL, NULL,
                                   SOCK_NONBLOCK);
    label(entry, ACCEPT, 0);

    for (;;) {
        io_uring_buf_ring_advance(buffer_ring, buffers_returned);
        buffers_returned = 0;
        submit_and_wait(batch);
        unsigned position;
        unsigned seen = 0;
        struct io_uring_cqe *completion;
        io_uring_for_each_cqe(&ring, position, completion) {
            on_completion(completion);
            seen++;
        }
        io_uring_cq_advance(&ring, seen);
    }
}
