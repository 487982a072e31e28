/* What the machine and the service manager give this process. */
#pragma once

#include "base/macros.h"

/* The CPUs that affinity and the cgroup's quota allow. */
unsigned host_cpu_count(void);
/* Opens /dev/null as any of descriptors 0 to 2 that is closed. A socket would otherwise get that number, and
 * the log with it. */
void host_fill_standard_descriptors(void);
/* Raises the limit on descriptors as far as is allowed, and returns it. */
int host_raise_descriptor_limit(void);
/* Grows the kernel's table of descriptors now, which is instant while there is one thread. Later, each
 * doubling would stop a worker for milliseconds. */
void host_reserve_descriptors(int limit);

/* Sends systemd a state such as "READY=1", if it asked for them. */
void host_notify(const char *format, ...) PRINTF_LIKE(1, 2);
/* "READY=1" must follow. */
void host_notify_reloading(void);

enum { FIRST_INHERITED_FD = 3 };
/* How many listening sockets socket activation has passed. */
int host_inherited_count(void);
/* The environment still names the predecessor, so a successor is told that number. */
void host_set_inherited_count(int count);
/* The descriptor that an environment variable names, or 0. The variable is removed. */
int host_take_descriptor(const char *variable);
