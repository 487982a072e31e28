/* The thread's pipe, through which bytes move from socket to socket without a copy. Private to io/.
 * It is empty whenever sock.c is not in the middle of a move. */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"

/* Returns 0 or an error. */
int pipe_open(void);
void pipe_close(void);

/* Both return a count of bytes, or -1 with errno set. */
ssize_t pipe_fill(int socket, size_t limit);
ssize_t pipe_drain(int socket, size_t length);
/* Moves into the buffer the bytes that pipe_drain() left, because the socket had no room. */
void pipe_empty_into(struct buffer *buffer, size_t length);
