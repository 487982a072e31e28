/* Discovery files. */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "config/faults.h"
#include "suite.h"

/* Gives "refused" or the names that were read, and then how many errors there were. */
static const char *outcome_of(const char *text) {
    static char outcome[256];
    char path[64];
    int file = memfd_create("backends", 0);
    ck_assert_int_eq(dprintf(file, "%s", text), (int)strlen(text));
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);

    struct member_config *members;
    size_t count;
    struct faults faults = {0};
    char *out = stpcpy(outcome, config_load_members(path, &members, &count, &faults) ? "" : "refused ");
    for (size_t i = 0; i < count; i++)
        out += sprintf(out, "%s*%g ", members[i].name, members[i].weight);
    sprintf(out, "(%zu)", faults.errors);
    free(members);
    faults_clear(&faults);
    close(file);
    return outcome;
}

START_TEST(entries_are_as_in_the_config) {
    ck_assert_str_eq(outcome_of("backends = ['a:1', { name = 'b', address = 'b:1', weight = 0.5 }]"),
                     "a:1*1 b*0.5 (0)");
    ck_assert_str_eq(outcome_of("[[backends]]\naddress = 'a:1'"), "a:1*1 (0)");
    ck_assert_str_eq(outcome_of("backends = []"), "(0)");
}
END_TEST

START_TEST(a_bad_entry_is_skipped) {
    ck_assert_str_eq(outcome_of("backends = ['a', 'b:1', 'b:1', { address = 'c:1', weight = 0 },"
                                " { address = 'd:1', id = 1 }, { name = 'e' }, 'f:1']"),
                     "b:1*1 f:1*1 (5)");
}
END_TEST

START_TEST(only_an_empty_list_empties_a_pool) {
    ck_assert_str_eq(outcome_of(""), "refused (1)");
    ck_assert_str_eq(outcome_of("backends = ['a:1', "), "refused (1)");
    ck_assert_str_eq(outcome_of("backends = ['a', 'b']"), "refused (2)");
    ck_assert_str_eq(outcome_of("backends = 5"), "refused (1)");
    ck_assert_str_eq(outcome_of("backends = []\nbackend = 'a:1'"), "refused (1)");
}
END_TEST

RUN_TESTS("members", entries_are_as_in_the_config, a_bad_entry_is_skipped, only_an_empty_list_empties_a_pool)
