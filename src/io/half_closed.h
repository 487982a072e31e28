/* Waits for room to send on socks whose peers have half-closed. io_uring cannot: it ends every poll of such a
 * socket at once, whatever was asked for. Private to io/. */
#pragma once

#include "io/sock.h"

/* For the calling thread's loop. Returns 0 or an error. */
int half_closed_open(void (*on_room)(struct sock *sock));
void half_closed_close(void);

/* Has `on_room` called once. Returns 0 or an error. */
int half_closed_await(struct sock *sock);
void half_closed_cancel(struct sock *sock);
