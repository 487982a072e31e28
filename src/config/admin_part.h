/* The part of a config that says how to reach a running ringway. */
#pragma once

#include "config/faults.h"

/* As config_load(), but fills in `path` and `admin` alone. The other options may have faults, or refer to
 * variables and files that only the service has. */
struct config *config_load_admin_part(const char *path, struct faults *faults);
