#pragma once

#include <stdint.h>

/* Where something was written. */
struct config_place {
    uint32_t line, column;
    const char *file; /* An included one, or NULL for the config itself. It lives as long as the config. */
};
