#pragma once

#include <stdint.h>

/* Where in the file something was written. */
struct config_place {
    uint32_t line, column;
};
