#include "base/writer.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/memory.h"

enum {
    QUEUE_LIMIT = 8 * MIB
};

struct writer {
    pthread_t thread;
    atomic_uint_least64_t dropped;
    int fd; /* The thread's alone. */

    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct buffer queue;
    int next_fd;
    bool closing;
};

static void count_dropped(struct writer *writer, struct slice lines) {
    for (; lines.length; slice_split(&lines, '\n'))
        writer->dropped++;
}

static void write_lines(struct writer *writer, struct slice lines) {
    while (lines.length) {
        ssize_t written = write(writer->fd, lines.data, lines.length);
        if (written >= 0) {
            lines = slice_after(lines, (size_t)written);
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = writer->fd, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            count_dropped(writer, lines);
            return;
        }
    }
}

static void *run(void *argument) {
    struct writer *writer = argument;
    struct buffer batch = {0};
    for (bool closing = false; !closing;) {
        pthread_mutex_lock(&writer->lock);
        while (!buffer_length(&writer->queue) && writer->next_fd < 0 && !writer->closing)
            pthread_cond_wait(&writer->changed, &writer->lock);
        /* The two buffers trade places, and keep their memory. */
        struct buffer emptied = {.block = batch.block, .capacity = batch.capacity};
        batch = writer->queue;
        writer->queue = emptied;
        int next_fd = writer->next_fd;
        writer->next_fd = -1;
        closing = writer->closing;
        pthread_mutex_unlock(&writer->lock);

        if (next_fd >= 0) {
            close(writer->fd);
            writer->fd = next_fd;
        }
        write_lines(writer, buffer_bytes(&batch));
    }
    buffer_clear(&batch);
    block_free_spares();
    return NULL;
}

struct writer *writer_new(int fd) {
    struct writer *writer = memory_new(1, sizeof *writer);
    writer->fd = fd;
    writer->next_fd = -1;
    pthread_mutex_init(&writer->lock, NULL);
    pthread_cond_init(&writer->changed, NULL);
    if (pthread_create(&writer->thread, NULL, run, writer) != 0)
        memory_check(NULL);
    pthread_setname_np(writer->thread, "ringway-log");
    return writer;
}

void writer_add(struct writer *writer, struct slice lines) {
    pthread_mutex_lock(&writer->lock);
    bool fits = buffer_length(&writer->queue) + lines.length <= QUEUE_LIMIT;
    if (fits)
        buffer_append(&writer->queue, lines);
    pthread_mutex_unlock(&writer->lock);
    if (fits)
        pthread_cond_signal(&writer->changed);
    else
        count_dropped(writer, lines);
}

void writer_redirect(struct writer *writer, int fd) {
    pthread_mutex_lock(&writer->lock);
    if (writer->next_fd >= 0)
        close(writer->next_fd);
    writer->next_fd = fd;
    pthread_mutex_unlock(&writer->lock);
    pthread_cond_signal(&writer->changed);
}

uint64_t writer_dropped(const struct writer *writer) {
    return writer->dropped;
}

void writer_close(struct writer *writer) {
    pthread_mutex_lock(&writer->lock);
    writer->closing = true;
    pthread_mutex_unlock(&writer->lock);
    pthread_cond_signal(&writer->changed);

    struct timespec limit;
    clock_gettime(CLOCK_REALTIME, &limit);
    limit.tv_sec++;
    if (pthread_timedjoin_np(writer->thread, NULL, &limit) != 0) {
        pthread_detach(writer->thread); /* It is stuck in a write, and keeps the writer. */
        return;
    }
    close(writer->fd);
    buffer_clear(&writer->queue);
    free(writer);
}
