#include "config/path.h"

#include "base/memory.h"
#include "suite.h"

START_TEST(paths_come_to_one_spelling) {
    static const char *const cases[][2] = {
        {"", ""},
        {"*", "*"},
        {"/", "/"},
        {"/img/logo.png", "/img/logo.png"},
        {"/a//b/", "/a//b/"},
        {"/.well-known/..a/...", "/.well-known/..a/..."},
        {"/a/b/c/./../../g", "/a/g"},
        {"/img/../admin", "/admin"},
        {"/img/%2e%2E/admin", "/admin"},
        {"/img/.%2e", "/"},
        {"/a/b/..", "/a/"},
        {"/a/.", "/a/"},
        {"/a/./", "/a/"},
        {"/../../a", "/a"},
        {"/a//../b", "/a/b"},
        {"//..", "/"},
        {"/%69mg%2D%7e%5f", "/img-~_"},
        {"/a%2f..%2fb/%00", "/a%2F..%2Fb/%00"},
        {"/%252e%252e/a", "/%252e%252e/a"},
        {"/caf%c3%A9", "/caf\xc3\xa9"},
        {"/%zz/%4/%", "/%zz/%4/%"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct slice path = slice_of(cases[i][0]);
        char *out = memory_new(path.length, 1);
        struct slice normal = slice_between(out, put_normal_path(out, path));
        ck_assert_msg(slice_equals(normal, slice_of(cases[i][1])), "%s gave %.*s", path.data,
                      SLICE_FORMAT(normal));
        free(out);
    }
}
END_TEST

RUN_TESTS("path", paths_come_to_one_spelling)
