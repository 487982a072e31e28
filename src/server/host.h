/* What the machine and the service manager give this process. */
#pragma once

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
void host_notify(const char *state);

enum { FIRST_INHERITED_FD = 3 };
/* How many listening sockets socket activation has passed. */
int host_inherited_count(void);
