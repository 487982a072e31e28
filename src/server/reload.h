/* Reloads, all or nothing and one at a time. On the control thread. The start counts as the first. */
#pragma once

#include "admin/admin.h"

struct reload_history {
    uint64_t generation, failures;
    char *last_error; /* NULL if the last one worked. */
};

void reload_open(const char *config_path);
/* `request` may be NULL. */
void reload_request(struct change_request *request);
/* The settings that were staged are in effect. */
void reload_finish(void);
/* Refuses reloads from now on. Returns whether none is under way. */
bool reload_stop(void);
bool reload_is_running(void);
const struct reload_history *reload_history(void);

/* Empties the list. */
void answer_change_requests(struct list *requests, const char *faults);

struct faults;
/* A line for each. Any thread may call it. */
void log_faults(const struct faults *faults);
