/* The names to ask DNS for in place of a short one, by the rules of resolv.conf(5). c-ares applies them too,
 * but to each family apart, and its later versions do not tell the domains. */
#pragma once

#include "base/buffer.h"

/* A zeroed one has no domain. */
struct search_list {
    struct buffer domains; /* With blanks between them. */
    uint64_t
        least_dots; /* A name with this many is tried as it is before the domains, and otherwise after. */
};

/* Reads resolv.conf, LOCALDOMAIN and RES_OPTIONS. */
void search_list_read(struct search_list *list);
void search_list_clear(struct search_list *list);
/* The name to try after `step` others, to be released with free(), or NULL if none is left. */
char *search_list_name(const struct search_list *list, const char *name, size_t step);
