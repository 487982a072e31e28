/* When an upgrade may start, and who learns how it went. This process serves on until its successor is ready.
 * On the control thread. */
#pragma once

#include "admin/admin.h"

/* `on_ready` is called when a successor is serving. This process must then stop accepting. */
void upgrade_open(const char *config_path, void (*on_ready)(void));
/* `request` may be NULL. */
void upgrade_request(struct change_request *request);
/* Only the successor accepts clients now, so the request can be answered. */
void upgrade_finish(void);
/* Refuses upgrades from now on, and ends a successor that is not ready. Returns whether none is starting. */
bool upgrade_stop(void);
/* Kills a successor that upgrade_stop() has not ended. */
void upgrade_abort(void);

/* Why a change to this process would be lost, or NULL. */
const char *upgrade_objection(void);
/* If an upgrade is under way, returns true and keeps the signal for whichever process serves afterwards. */
bool upgrade_defers_signal(int signal);
/* Its process id once it is ready, and otherwise 0. */
int upgrade_successor(void);
