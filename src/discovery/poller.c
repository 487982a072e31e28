#include "discovery/poller.h"

#include "base/memory.h"

struct polled_fd {
    uv_poll_t handle;
    struct list link;
    struct poller *poller;
    int fd, events;
};

static void on_timeout(struct deadline *deadline) {
    struct poller *poller = CONTAINER_OF(deadline, struct poller, timeout);
    poller->on_ready(poller, POLLER_TIMEOUT, false, false);
}

static void on_poll(uv_poll_t *handle, int status, int events) {
    struct polled_fd *polled = handle->data;
    if (status < 0) {
        /* libuv stops polling a socket that has an error. The library finds the error by using it. */
        events = polled->events;
        uv_poll_start(handle, events, on_poll);
    }
    polled->poller->on_ready(polled->poller, polled->fd, events & UV_READABLE, events & UV_WRITABLE);
}

static void on_closed(uv_handle_t *handle) {
    free(handle->data);
}

static void polled_close(struct polled_fd *polled) {
    list_remove(&polled->link);
    uv_close((uv_handle_t *)&polled->handle, on_closed);
}

static struct polled_fd *polled_find(struct poller *poller, int fd) {
    LIST_EACH(link, &poller->polled_fds) {
        struct polled_fd *polled = CONTAINER_OF(link, struct polled_fd, link);
        if (polled->fd == fd)
            return polled;
    }
    return NULL;
}

void poller_init(struct poller *poller, uv_loop_t *loop, poller_callback *on_ready) {
    *poller = (struct poller){.loop = loop, .on_ready = on_ready, .timeout.on_expiry = on_timeout};
    list_init(&poller->polled_fds);
}

void poller_set(struct poller *poller, int fd, bool readable, bool writable) {
    struct polled_fd *polled = polled_find(poller, fd);
    if (!readable && !writable) {
        if (polled)
            polled_close(polled);
        return;
    }
    if (!polled) {
        polled = memory_new(1, sizeof *polled);
        *polled = (struct polled_fd){.poller = poller, .fd = fd};
        if (uv_poll_init(poller->loop, &polled->handle, fd) != 0) {
            free(polled); /* The library's own timeout ends whatever needed the socket. */
            return;
        }
        polled->handle.data = polled;
        list_append(&poller->polled_fds, &polled->link);
    }
    polled->events = (readable ? UV_READABLE : 0) | (writable ? UV_WRITABLE : 0);
    uv_poll_start(&polled->handle, polled->events, on_poll);
}

void poller_close(struct poller *poller) {
    deadline_cancel(&poller->timeout);
    LIST_EACH(link, &poller->polled_fds)
        polled_close(CONTAINER_OF(link, struct polled_fd, link));
}
