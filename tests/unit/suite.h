#pragma once

#include <check.h>
#include <stdlib.h>

/* Defines main() to run the tests that it is given. */
#define RUN_TESTS(name, ...)                                                                                 \
    int main(void) {                                                                                         \
        const TTest *tests[] = {__VA_ARGS__};                                                                \
        return run_tests(name, tests, sizeof tests / sizeof(const TTest *));                                 \
    }

static inline int run_tests(const char *name, const TTest *const *tests, size_t count) {
    Suite *suite = suite_create(name);
    TCase *group = tcase_create(name);
    tcase_set_timeout(group, 120);
    for (size_t i = 0; i < count; i++)
        tcase_add_test(group, tests[i]);
    suite_add_tcase(suite, group);

    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_NORMAL);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
