#include "base/line_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/text.h"

enum { MAX_FILE_BYTES = 16 * KIB };

const char *line_problem(struct slice line) {
    if (has_control_character(line) || !is_utf8(line))
        return "it must hold one line of UTF-8 text";
    return line.length ? NULL : "it is empty";
}

char *line_file_read(const char *path, bool may_wait, const char **problem) {
    int fd = open(path, O_RDONLY | O_CLOEXEC | (may_wait ? 0 : O_NONBLOCK));
    if (fd < 0) {
        *problem = strerror(errno);
        return NULL;
    }
    char bytes[MAX_FILE_BYTES + 1];
    FILE *file = memory_check(fdopen(fd, "r"));
    size_t length = fread(bytes, 1, sizeof bytes, file);
    struct slice line = without_padding((struct slice){bytes, length});
    if (ferror(file))
        *problem = strerror(errno);
    else
        *problem = length > MAX_FILE_BYTES ? "it is larger than 16 KiB" : line_problem(line);
    fclose(file);
    return *problem ? NULL : text_from_slice(line);
}
