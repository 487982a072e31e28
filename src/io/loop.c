#include "io/loop.h"

#include <unistd.h>

#include "base/block.h"
#include "base/deadline.h"
#include "io/driver.h"
#include "io/pipe.h"

_Thread_local const struct driver *loop_driver;

static _Thread_local struct {
    uv_loop_t uv;
    struct list tasks;
    size_t holds;
    int descriptor_ceiling;
    bool stopping;
} loop;

int loop_open(enum loop_driver driver, int descriptor_ceiling) {
    loop_driver = driver == LOOP_URING ? &uring_driver : &libuv_driver;
    loop.descriptor_ceiling = descriptor_ceiling;
    loop.stopping = false;
    list_init(&loop.tasks);
    deadlines_init();
    int error = -uv_loop_init(&loop.uv);
    if (error)
        return error;
    if (!(error = pipe_open()) && (error = loop_driver->open()))
        pipe_close();
    if (error)
        uv_loop_close(&loop.uv);
    return error;
}

void loop_run(void) {
    loop_driver->run();
}

void loop_stop(void) {
    loop.stopping = true;
}

void loop_close(void) {
    loop_driver->close();
    uv_run(&loop.uv, UV_RUN_DEFAULT);
    uv_loop_close(&loop.uv);
    pipe_close();
    clock_forget();
    block_free_spares();
}

uv_loop_t *loop_uv(void) {
    return &loop.uv;
}

bool loop_admits_descriptor(int fd) {
    return fd < loop.descriptor_ceiling;
}

bool loop_has_spare_descriptor(void) {
    int fd = dup(STDERR_FILENO);
    if (fd >= 0)
        close(fd);
    return fd >= 0 && loop_admits_descriptor(fd);
}

void loop_hold(void) {
    loop.holds++;
}

void loop_release(void) {
    loop.holds--;
}

void task_defer(struct task *task) {
    if (!list_is_linked(&task->link))
        list_append(&loop.tasks, &task->link);
}

bool loop_settle(void) {
    deadlines_run();
    do {
        for (struct list *link; (link = list_pop(&loop.tasks));) {
            struct task *task = CONTAINER_OF(link, struct task, link);
            task->run(task);
        }
    } while (socks_settle());
    return !loop.stopping || loop.holds;
}
