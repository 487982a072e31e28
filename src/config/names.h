/* Finds names and their repeats in a long list without comparing every pair. */
#pragma once

#include <stdint.h>

#include "base/arena.h"

#define NAME_ABSENT SIZE_MAX

struct names {
    const char *const *texts;
    size_t *sorted; /* Indexes of `texts`, by name and then by index. */
    size_t count;
};

struct names names_index(struct arena *arena, const char *const *texts, size_t count);
/* The first index that has this name, or NAME_ABSENT. */
size_t names_find(const struct names *names, const char *text);
