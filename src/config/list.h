#pragma once

#include <stddef.h>

#define CONFIG_LIST(type)                                                                                    \
    struct {                                                                                                 \
        type *items;                                                                                         \
        size_t count;                                                                                        \
    }

/* Has `item` point at each of the list's items in turn. */
#define FOR_EACH(item, list)                                                                                 \
    for (__auto_type item = (list).items; (list).count && item < (list).items + (list).count; item++)
