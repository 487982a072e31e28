/* What the benchmark's programs all need: arguments, a clock and loopback sockets. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { NS_PER_US = 1000, NS_PER_SECOND = 1000000000 };

/* Arguments are NAME=VALUE words. Also ignores SIGPIPE and makes timers exact. */
void program_start(char **arguments);
const char *argument_text(const char *name); /* Ends the program if it is missing. */
uint64_t argument_number(const char *name);  /* 0 if it is missing. */

/* Passes on the result of a system call, or ends the program if it failed. */
int must(int result, const char *what);
uint64_t clock_ns(void);

/* These sockets are on the address in the argument `host`. They never block, and have TCP_NODELAY. */
int socket_listen(uint16_t port); /* Port 0 takes a free one. */
uint16_t socket_port(int fd);
int socket_connect(uint16_t port);
