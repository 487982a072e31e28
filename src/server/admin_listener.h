/* Gives the admin API its clients, and its view of the server. On the control thread. */
#pragma once

#include "server/settings.h"

/* `descriptors` is the process's limit. */
void admin_listener_open(int descriptors);
/* Listens where the live settings say. */
void admin_listener_follow(const struct settings *settings);
/* Leaves new clients to a successor. Returns false until none can come, and then has the rest leave. */
bool admin_listener_hand_over(void);
bool admin_listener_has_clients(void);
/* Cuts off the clients that are left. */
void admin_listener_close(void);
