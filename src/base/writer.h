/* Writes lines to a file from a thread of its own, so that a full disk or a stalled reader blocks nobody. */
#pragma once

#include "base/slice.h"

struct writer;

/* Takes over `fd`. A failed write is logged under `name`, unless that is NULL. */
struct writer *writer_new(int fd, const char *name);
/* Queues whole lines, from any thread. If the queue is full they are dropped and counted. */
void writer_add(struct writer *writer, struct slice lines);
/* Takes over `fd`, and writes to it from now on. */
void writer_redirect(struct writer *writer, int fd);
/* Lines lost to a full queue or a failed write. */
uint64_t writer_dropped(const struct writer *writer);
/* Waits up to a second for the queue to empty. */
void writer_close(struct writer *writer);
