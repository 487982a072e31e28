/* A client of a running ringway's admin listener. A function that fails has complained. */
#pragma once

#include "base/json.h"
#include "cli/commands.h"

struct remote {
    struct address address;
    char *token;           /* NULL unless it was opened to act. */
    int exit_status;       /* What to exit with after a failure. */
    uint64_t last_call_ms; /* How long the last call took. */
};

/* Takes the address from --admin or else from the config, which is the first operand; and with `acts` the
 * token. */
bool remote_open(struct remote *remote, const struct arguments *arguments, bool acts);
/* Returns the program's exit status. */
int remote_close(struct remote *remote, bool succeeded);

/* These return the answer, or NULL. */
json_t *remote_status(struct remote *remote);
json_t *remote_post(struct remote *remote, struct slice target);

/* Removes all other pools from a status, unless `name` is NULL. */
bool remote_keep_pool(json_t *status, const char *name);

/* Sleeps between two polls: at least this long, and longer if the last was costly. */
void remote_pause(const struct remote *remote, uint64_t least_ms);

static inline bool text_is(const json_t *object, const char *name, const char *text) {
    return strcmp(text_at(object, name), text) == 0;
}
