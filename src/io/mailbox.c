#include "io/mailbox.h"

static void deliver(uv_async_t *wakeup) {
    struct mailbox *mailbox = CONTAINER_OF(wakeup, struct mailbox, wakeup);
    struct list tasks;
    uv_mutex_lock(&mailbox->lock);
    list_move(&mailbox->tasks, &tasks);
    uv_mutex_unlock(&mailbox->lock);
    for (struct list *link; (link = list_pop(&tasks));) {
        struct task *task = CONTAINER_OF(link, struct task, link);
        task->run(task);
    }
}

void mailbox_open(struct mailbox *mailbox) {
    list_init(&mailbox->tasks);
    uv_mutex_init(&mailbox->lock);
    uv_async_init(loop_uv(), &mailbox->wakeup, deliver);
}

void mailbox_close(struct mailbox *mailbox) {
    deliver(&mailbox->wakeup);
    uv_close((uv_handle_t *)&mailbox->wakeup, NULL);
    uv_mutex_destroy(&mailbox->lock);
}

void mailbox_post(struct mailbox *mailbox, struct task *task) {
    /* The wakeup is sent under the lock, since the task may be the one that closes the mailbox. */
    uv_mutex_lock(&mailbox->lock);
    list_append(&mailbox->tasks, &task->link);
    uv_async_send(&mailbox->wakeup);
    uv_mutex_unlock(&mailbox->lock);
}

void mailbox_cancel(struct mailbox *mailbox, struct task *task) {
    uv_mutex_lock(&mailbox->lock);
    task_cancel(task);
    uv_mutex_unlock(&mailbox->lock);
}
