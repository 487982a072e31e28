#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/line_file.h"
#include "base/macros.h"
#include "base/slice.h"
#include "suite.h"

/* Expects the line, or else the problem. */
static void expect(struct slice contents, const char *wanted) {
    char path[32];
    FILE *file = tmpfile();
    ck_assert(file && fwrite(contents.data, 1, contents.length, file) == contents.length && !fflush(file));
    snprintf(path, sizeof path, "/dev/fd/%d", fileno(file));
    const char *problem;
    char *line = line_file_read(path, true, &problem);
    ck_assert(!line != !problem);
    ck_assert_str_eq(line ? line : problem, wanted);
    free(line);
    fclose(file);
}

START_TEST(padding_is_dropped) {
    expect(SLICE("secret"), "secret");
    expect(SLICE("\xef\xbb\xbfsecret\r\n"), "secret");
    expect(SLICE("\n\t two w\xc3\xb6rds \n\n"), "two w\xc3\xb6rds");
}

START_TEST(anything_but_one_line_is_refused) {
    expect(SLICE(" \r\n"), "it is empty");
    expect(SLICE("one\ntwo\n"), "it must hold one line of UTF-8 text");
    expect(SLICE("s\0"), "it must hold one line of UTF-8 text");
    expect(SLICE("caf\xe9"), "it must hold one line of UTF-8 text");
}

START_TEST(the_limit_is_16_kib) {
    static char text[16 * KIB + 1];
    memset(text, 'a', sizeof text - 1);
    expect(slice_of(text), text);
    expect((struct slice){text, sizeof text}, "it is larger than 16 KiB");
}

START_TEST(what_is_no_file_gives_its_cause_at_once) {
    char folder[] = "/tmp/ringway-XXXXXX", path[32];
    const char *problem;
    snprintf(path, sizeof path, "%s/pipe", mkdtemp(folder));
    ck_assert(!line_file_read(path, false, &problem));
    ck_assert_str_eq(problem, "No such file or directory");
    ck_assert(!line_file_read(folder, false, &problem));
    ck_assert_str_eq(problem, "Is a directory");
    ck_assert(mkfifo(path, 0600) == 0 && !line_file_read(path, false, &problem));
    ck_assert_str_eq(problem, "it is empty");
    ck_assert(unlink(path) == 0 && rmdir(folder) == 0);
}

RUN_TESTS("line_file", padding_is_dropped, anything_but_one_line_is_refused, the_limit_is_16_kib,
          what_is_no_file_gives_its_cause_at_once)
