/* Prints the backend that ringway gives a key, and the one that takes over if that one is down.
 *
 *   cc owner.c $(pkg-config --cflags --libs ringway) -o owner
 *   ./owner user-1 10.0.0.1:80 10.0.0.2:80 10.0.0.3:80
 */
#include <ringway/placement.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_other(size_t member, void *down) {
    return member != *(const size_t *)down;
}

static bool print_choices(const char *key, const struct ringway_member *members, size_t count) {
    struct ringway_options options = {.algorithm = RINGWAY_RING};
    struct ringway_error error;
    if (!ringway_validate(&options, members, count, &error)) {
        fprintf(stderr, "%s\n", error.message);
        return false;
    }
    struct ringway_placement *placement = ringway_placement_new(&options, members, count);
    if (!placement) {
        perror("ringway_placement_new");
        return false;
    }

    size_t owner = ringway_owner(placement, key, strlen(key));
    size_t standby = ringway_find(placement, key, strlen(key), is_other, &owner);
    printf("owner %s\n", members[owner].name);
    if (standby != RINGWAY_NONE)
        printf("standby %s\n", members[standby].name);
    ringway_placement_free(placement);
    return true;
}

int main(int argc, char **argv) {
    if (argc < 3) {
        fprintf(stderr, "usage: %s KEY BACKEND...\n", argv[0]);
        return 2;
    }
    size_t count = (size_t)argc - 2;
    struct ringway_member *members = calloc(count, sizeof *members);
    if (!members)
        return EXIT_FAILURE;
    for (size_t i = 0; i < count; i++)
        members[i] = (struct ringway_member){.name = argv[i + 2], .weight = 1};

    bool printed = print_choices(argv[1], members, count);
    free(members);
    return printed ? EXIT_SUCCESS : EXIT_FAILURE;
}
