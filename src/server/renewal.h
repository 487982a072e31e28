/* Takes up listeners' and pools' certificates whose files have changed, and rotates the ticket keys. On the
 * control thread. */
#pragma once

#include <stdbool.h>

/* After each change of the live settings. */
void renewal_follow(void);
/* Returns whether it has come to rest. */
bool renewal_stop(void);
