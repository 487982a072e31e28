#pragma once

#include "config/config.h"

/* A member of a pool, with where to reach it. A plain value, which may be copied. */
struct member {
    struct member_config config;
    union socket_address sockets[2]; /* At most one of each family, in the order to try them. */
    size_t socket_count;             /* 0 while its hostname is unresolved. */
    char hostname[256];              /* The name that the sockets were resolved from, or empty. */
    const char *problem;             /* Why there is no socket, as static text. */
};
