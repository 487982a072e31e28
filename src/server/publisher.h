/* Turns new settings and changes of membership into snapshots for the workers. On the control thread. */
#pragma once

#include "admin/admin.h"
#include "server/handover.h"
#include "server/settings.h"

/* `on_live` is called each time staged settings are in effect on every worker. Workers call `traffic_alarm`
 * to ask for publisher_review_traffic(). */
void publisher_open(size_t default_max_connections, void (*on_live)(void), void (*traffic_alarm)(void));
/* Only while it is not busy, and after the workers have ended. */
void publisher_close(void);

/* Takes over settings that are bound. Only one set is staged at a time. `handover` may be NULL, and
 * otherwise stays valid until they are live. */
void publisher_stage(struct settings *settings, const struct handover *handover);
/* Lets go of the listeners, now or after the round under way, so that each closes with its last port. */
void publisher_stop_listening(void);
bool publisher_is_busy(void);

/* NULL until the first are live. */
const struct settings *publisher_settings(void);
struct admin_pool publisher_pool(size_t index);
/* For a successor, by name. */
json_t *publisher_record_pools(struct handover *handover);
bool publisher_knows_members(void);
size_t publisher_max_connections(void);

/* Soon gives that pool a new roster, which takes up the weights that the admin API has set. */
void publisher_rebuild(size_t index);
/* Acts on the failures that workers have seen. */
void publisher_review_traffic(void);
void publisher_reopen_access_log(void);
uint64_t publisher_access_lines_dropped(void);
