#include "discovery/poller.h"

#include "base/memory.h"

struct watch {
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
    struct watch *watch = handle->data;
    if (status < 0) {
        /* libuv stops polling a socket that has an error. The library finds the error by using it. */
        events = watch->events;
        uv_poll_start(handle, events, on_poll);
    }
    watch->poller->on_ready(watch->poller, watch->fd, events & UV_READABLE, events & UV_WRITABLE);
}

static void on_closed(uv_handle_t *handle) {
    free(handle->data);
}

static void watch_close(struct watch *watch) {
    list_remove(&watch->link);
    uv_close((uv_handle_t *)&watch->handle, on_closed);
}

static struct watch *watch_find(struct poller *poller, int fd) {
    LIST_EACH(link, &poller->watches) {
        struct watch *watch = CONTAINER_OF(link, struct watch, link);
        if (watch->fd == fd)
            return watch;
    }
    return NULL;
}

void poller_init(struct poller *poller, uv_loop_t *loop, poller_callback *on_ready) {
    *poller = (struct poller){.loop = loop, .on_ready = on_ready, .timeout.on_expiry = on_timeout};
    list_init(&poller->watches);
}

void poller_watch(struct poller *poller, int fd, bool readable, bool writable) {
    struct watch *watch = watch_find(poller, fd);
    if (!readable && !writable) {
        if (watch)
            watch_close(watch);
        return;
    }
    if (!watch) {
        watch = memory_new(1, sizeof *watch);
        *watch = (struct watch){.poller = poller, .fd = fd};
        if (uv_poll_init(poller->loop, &watch->handle, fd) != 0) {
            free(watch); /* The library's own timeout ends whatever needed the socket. */
            return;
        }
        watch->handle.data = watch;
        list_append(&poller->watches, &watch->link);
    }
    watch->events = (readable ? UV_READABLE : 0) | (writable ? UV_WRITABLE : 0);
    uv_poll_start(&watch->handle, watch->events, on_poll);
}

void poller_close(struct poller *poller) {
    deadline_cancel(&poller->timeout);
    LIST_EACH(link, &poller->watches)
        watch_close(CONTAINER_OF(link, struct watch, link));
}
