#include "config/names.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

static int compare(const void *left, const void *right, void *context) {
    const struct names *names = context;
    size_t a = *(const size_t *)left;
    size_t b = *(const size_t *)right;
    int order = strcmp(names->texts[a], names->texts[b]);
    return order ? order : (a > b) - (a < b);
}

struct names names_index(struct arena *arena, const char *const *texts, size_t count) {
    struct names names = {texts, arena_new(arena, count, sizeof(size_t)), count};
    for (size_t i = 0; i < count; i++)
        names.sorted[i] = i;
    qsort_r(names.sorted, count, sizeof(size_t), compare, &names);
    return names;
}

size_t names_find(const struct names *names, const char *text) {
    size_t low = 0;
    for (size_t high = names->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (strcmp(names->texts[names->sorted[middle]], text) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    bool found = low < names->count && strcmp(names->texts[names->sorted[low]], text) == 0;
    return found ? names->sorted[low] : NAME_ABSENT;
}
