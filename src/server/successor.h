/* Starts the program on disk with this process's sockets and state, and waits until it is ready or has
 * failed. One at a time, on the control thread. takeover.h has the other side. */
#pragma once

#include <sys/types.h>

/* `on_outcome` gets the id of a process that is serving and NULL, or 0 and lines that say why none is. It may
 * be called before this returns. */
void successor_start(const char *config_path, void (*on_outcome)(pid_t pid, const char *failure));
/* Has the one that is starting fail. It gets SIGTERM only once, so that it finishes any requests that it has.
 */
void successor_dismiss(const char *reason, int signal);
