/* Measures the placement library alone. Usage: placement [BACKENDS [ring|rendezvous|nginx|haproxy]] */
#include <ringway/placement.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>

enum {
    KEY_COUNT = 1 << 18,
    KEY_LENGTH = 16,
    NAME_SIZE = 24,
    ROUNDS = 7,
};

#define LOOKUP_ROUND_SECONDS 0.1

static char keys[KEY_COUNT][KEY_LENGTH + 1];
static char names[RINGWAY_MAX_MEMBERS][NAME_SIZE];
static struct ringway_member members[RINGWAY_MAX_MEMBERS];
static bool serving[RINGWAY_MAX_MEMBERS];

static double now_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static double peak_megabytes(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (double)usage.ru_maxrss * 1024 / 1e6;
}

static int compare_doubles(const void *left, const void *right) {
    const double *a = left, *b = right;
    return (*a > *b) - (*a < *b);
}

static void report(const char *what, double *rounds, double scale, const char *unit) {
    qsort(rounds, ROUNDS, sizeof *rounds, compare_doubles);
    printf("%-26s %9.1f %s  (%.1f to %.1f)\n", what, rounds[ROUNDS / 2] * scale, unit, rounds[0] * scale,
           rounds[ROUNDS - 1] * scale);
}

static bool is_serving(size_t member, void *context) {
    return serving[member];
}

/* If `chained`, each key depends on the last answer, so that waits for memory cannot overlap. */
static void measure_picks(const char *what, const struct ringway_placement *placement, size_t count,
                          size_t percent_down, bool chained) {
    for (size_t i = 0; i < count; i++)
        serving[i] = i >= count * percent_down / 100;
    double rounds[ROUNDS];
    size_t key = 0;
    for (size_t round = 0; round < ROUNDS; round++) {
        double start = now_seconds();
        size_t picks = 0;
        while (++picks % 256 || now_seconds() - start < LOOKUP_ROUND_SECONDS) {
            size_t member = ringway_find(placement, keys[key], KEY_LENGTH, is_serving, NULL);
            key = (key + 1) % KEY_COUNT;
            if (chained)
                key = (key + (member & 1)) % KEY_COUNT;
        }
        rounds[round] = (now_seconds() - start) / (double)picks;
    }
    report(what, rounds, 1e9, "ns");
}

static void measure_shares(const char *what, const struct ringway_placement *placement) {
    static double shares[RINGWAY_MAX_MEMBERS];
    double rounds[ROUNDS];
    for (size_t round = 0; round < ROUNDS; round++) {
        double start = now_seconds();
        ringway_shares(placement, NULL, shares);
        rounds[round] = now_seconds() - start;
    }
    report(what, rounds, 1e3, "ms");
}

static struct ringway_placement *measure_build(const struct ringway_options *options, size_t count) {
    double rounds[ROUNDS], megabytes_before = peak_megabytes();
    struct ringway_placement *placement = NULL;
    for (size_t round = 0; round < ROUNDS; round++) {
        ringway_placement_free(placement);
        double start = now_seconds();
        placement = ringway_placement_new(options, members, count);
        rounds[round] = now_seconds() - start;
    }
    report("build", rounds, 1e3, "ms");
    printf("%-26s %9.1f MB\n", "peak memory of a build", peak_megabytes() - megabytes_before);
    return placement;
}

static struct ringway_placement *measure_rebuild(struct ringway_placement *placement,
                                                 const struct ringway_options *options, size_t count) {
    double rounds[ROUNDS];
    for (size_t round = 0; round < ROUNDS; round++) {
        snprintf(names[round % count], NAME_SIZE, "joiner-%zu", round);
        double start = now_seconds();
        struct ringway_placement *next = ringway_placement_rebuild(placement, options, members, count);
        ringway_placement_free(placement);
        placement = next;
        rounds[round] = now_seconds() - start;
    }
    report("rebuild, one replaced", rounds, 1e3, "ms");
    return placement;
}

int main(int argc, char **argv) {
    static const char *const algorithms[] = {"ring", "rendezvous", "nginx", "haproxy"};
    size_t count = argc > 1 ? strtoul(argv[1], NULL, 10) : 1000;
    struct ringway_options options = {.algorithm = RINGWAY_RING};
    while (argc > 2 && options.algorithm <= RINGWAY_HAPROXY &&
           strcmp(argv[2], algorithms[options.algorithm]) != 0)
        options.algorithm++;

    for (size_t i = 0; i < KEY_COUNT; i++)
        snprintf(keys[i], sizeof keys[i], "user-%011zu", i);
    for (size_t i = 0; i < count && i < RINGWAY_MAX_MEMBERS; i++) {
        snprintf(names[i], NAME_SIZE, "10.0.%zu.%zu:8080", i / 256, i % 256);
        members[i] = (struct ringway_member){.name = names[i], .weight = 1};
    }
    struct ringway_error error = {.message = "there must be a backend"};
    if (count == 0 || !ringway_validate(&options, members, count, &error)) {
        fprintf(stderr, "%s\nusage: %s [BACKENDS [ring|rendezvous|nginx|haproxy]]\n", error.message, argv[0]);
        return 2;
    }

    printf("%s, %zu backends: median of %d rounds\n", algorithms[options.algorithm], count, ROUNDS);
    struct ringway_placement *placement = measure_build(&options, count);
    measure_picks("lookup", placement, count, 0, false);
    measure_picks("lookup, chained", placement, count, 0, true);
    measure_picks("pick, 99% down", placement, count, 99, true);
    measure_picks("pick, all down", placement, count, 100, true);
    measure_shares("shares", placement);
    placement = measure_rebuild(placement, &options, count);
    measure_picks("lookup after rebuilds", placement, count, 0, false);
    measure_picks("the same, chained", placement, count, 0, true);
    measure_shares("shares after rebuilds", placement);
    ringway_placement_free(placement);
    return 0;
}
