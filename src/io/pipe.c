#include "io/pipe.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum { READ_END, WRITE_END };

static _Thread_local int ends[2];

int pipe_open(void) {
    if (pipe2(ends, O_NONBLOCK | O_CLOEXEC) != 0)
        return errno;
    fcntl(ends[READ_END], F_SETPIPE_SZ, 512 * KIB); /* If this fails, splicing just takes more calls. */
    return 0;
}

void pipe_close(void) {
    close(ends[READ_END]);
    close(ends[WRITE_END]);
}

ssize_t pipe_fill(int socket, size_t limit) {
    return splice(socket, NULL, ends[WRITE_END], NULL, limit, SPLICE_F_NONBLOCK);
}

ssize_t pipe_drain(int socket, size_t length) {
    return splice(ends[READ_END], NULL, socket, NULL, length, SPLICE_F_NONBLOCK);
}

void pipe_empty_into(struct buffer *buffer, size_t length) {
    char *out = buffer_reserve(buffer, length);
    if (read(ends[READ_END], out, length) != (ssize_t)length)
        abort(); /* Bytes left in the pipe would reach another peer. */
    buffer_commit(buffer, out + length);
}
