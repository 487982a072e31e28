/* Each pool's traffic over the last minutes, so that the page has something to show as soon as it opens. */
#pragma once

#include <jansson.h>

#include "admin/admin.h"

/* Records from now until the admin service drains. Further calls do nothing. */
void history_start(const struct admin *admin);
/* The pool's rates per second, oldest first. */
json_t *history_of(const char *pool_name);
