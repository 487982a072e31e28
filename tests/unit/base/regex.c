#include "base/regex.h"

#include "base/macros.h"
#include "suite.h"

START_TEST(the_prefix_is_what_every_match_starts_with) {
    static const char *const cases[][2] = {
        {"^/api/v[0-9]+", "/api/v"},
        {"^/a\\.b/(x|y)", "/a.b/"},
        {"^/a/?b", "/a"},
        {"^/a/{0,1}", "/a"},
        {"^/a/|/b", ""},
        {"^/a/[(]|^/b/[)]", ""},
        {"/a/", ""},
        {"^/a/(?#c)*", "/a"},
        {"^/a/\\E?", "/a"},
        {"^/a/\\d", "/a/"},
        {"(?i)^/a/", ""},
        {"^/a/+", "/a/"},
    };
    struct regex *list = NULL;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ck_assert(regex_add(&list, slice_of(cases[i][0]), &(struct regex_error){0}));
        ck_assert_msg(slice_equals(regex_prefix(list), slice_of(cases[i][1])), "%s gave %.*s", cases[i][0],
                      SLICE_FORMAT(regex_prefix(list)));
    }
    regex_free_list(list);
}
END_TEST

START_TEST(a_pattern_may_end_otherwise_than_it_looks) {
    static const char *const cases[][2] = {
        {"\\.php$", "/a.php"}, {"a|php$", "a!"},   {"(?i)php$", "PHP"}, {"\\d$", "7"},
        {"\\x41$", "A"},       {"\\Qa$", "a$!"},   {"a\\$", "a$!"},     {"(?x)a#b$", "a!"},
        {"a(*ACCEPT)b$", "a"}, {"(?m)a$", "a\nb"},
    };
    struct regex *list = NULL;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ck_assert(regex_add(&list, slice_of(cases[i][0]), &(struct regex_error){0}));
        ck_assert_msg(regex_match(list, slice_of(cases[i][1]), &(struct regex_work){0}) == REGEX_MATCHES,
                      "%s", cases[i][0]);
    }
    regex_free_list(list);
    regex_close_thread();
}
END_TEST

START_TEST(work_is_bounded_whether_it_is_backtracking_or_scanning) {
    static const struct {
        const char *pattern;
        size_t length;
        enum regex_result result;
    } cases[] = {
        {"^(a+)+$", 40, REGEX_GAVE_UP},        {"a*a*a*a*a*a*a*[bc]", 200, REGEX_GAVE_UP},
        {"[a-z]+[0-9]", 60000, REGEX_GAVE_UP}, {"^(a|b)*!$", 3000, REGEX_MATCHES},
        {"^[a-z]+!", 60000, REGEX_MATCHES},    {"\\.php$", 60000, REGEX_DIFFERS},
    };
    static char subject[60000];
    struct regex *list = NULL;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        memset(subject, 'a', sizeof subject);
        subject[cases[i].length - 1] = '!';
        ck_assert(regex_add(&list, slice_of(cases[i].pattern), &(struct regex_error){0}));
        ck_assert_msg(regex_match(list, (struct slice){subject, cases[i].length}, &(struct regex_work){0}) ==
                          cases[i].result,
                      "%s", cases[i].pattern);
    }
    regex_free_list(list);
    regex_close_thread();
}
END_TEST

RUN_TESTS("regex", a_pattern_may_end_otherwise_than_it_looks, the_prefix_is_what_every_match_starts_with,
          work_is_bounded_whether_it_is_backtracking_or_scanning)
