#include "cli/keyfile.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"
#include "cli/output.h"

enum {
    LONGEST_KEY = MIB, /* The most that a request can carry. */
    READ_SIZE = 64 * KIB,
};

struct keyfile {
    const char *name;
    key_visitor *visit;
    void *context;
    bool started, stopped;
};

/* Returns false after a complaint. */
static bool take_line(struct keyfile *file, struct slice line) {
    if (!file->started) {
        file->started = true;
        if (slice_starts_with(line, SLICE("\xff\xfe")) || slice_starts_with(line, SLICE("\xfe\xff")))
            return complain("%s is in UTF-16; save it as UTF-8", file->name);
        line = without_byte_order_mark(line);
    }
    if (line.length > LONGEST_KEY)
        return complain("%s has a line past the limit of 1 MiB", file->name);
    if (line.length)
        file->stopped = !file->visit(line, file->context);
    return true;
}

/* `block` has room for the longest key and one more read. */
static bool read_lines(struct keyfile *file, int fd, char *block) {
    size_t held = 0;
    while (!file->stopped && output_flush()) {
        ssize_t got = read(fd, block + held, READ_SIZE);
        if (got < 0)
            return complain("cannot read %s: %s", file->name, strerror(errno));

        const char *line = block, *end = block + held + got;
        for (const char *at = block + held; at < end && !file->stopped; at++) {
            if (*at != '\n' && *at != '\r')
                continue;
            if (!take_line(file, slice_between(line, at)))
                return false;
            line = at + 1;
        }
        held = (size_t)(end - line);
        if (got == 0 || held > LONGEST_KEY)
            return take_line(file, slice_between(line, end));
        memmove(block, line, held);
    }
    return true;
}

bool keyfile_read(const char *path, key_visitor *visit, void *context) {
    bool is_input = strcmp(path, "-") == 0;
    int fd = is_input ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return complain("cannot read %s: %s", path, strerror(errno));

    struct keyfile file = {.name = is_input ? "standard input" : path, .visit = visit, .context = context};
    char *block = memory_new(LONGEST_KEY + READ_SIZE, 1);
    bool complete = read_lines(&file, fd, block);
    free(block);
    if (!is_input)
        close(fd);
    return complete;
}
