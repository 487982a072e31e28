/* Carries tasks from any thread to the loop that opened the mailbox, in order. */
#pragma once

#include "io/loop.h"

struct mailbox {
    uv_async_t wakeup;
    uv_mutex_t lock;
    struct list tasks;
};

void mailbox_open(struct mailbox *mailbox);
/* Runs the tasks that are still in it. Nothing may be posted from now on. */
void mailbox_close(struct mailbox *mailbox);
void mailbox_post(struct mailbox *mailbox, struct task *task);
/* On the mailbox's own thread: takes back a task that was posted or deferred, unless it has run. */
void mailbox_cancel(struct mailbox *mailbox, struct task *task);
