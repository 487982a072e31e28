#include "base/whole_file.h"

#include <errno.h>
#include <stdio.h>

bool read_whole_file(const char *path, size_t largest, struct buffer *contents) {
    FILE *file = fopen(path, "re");
    while (file && !feof(file) && !ferror(file) && buffer_length(contents) <= largest) {
        char *room = buffer_reserve(contents, BUFSIZ);
        buffer_commit(contents, room + fread(room, 1, BUFSIZ, file));
    }
    bool is_read = file && !ferror(file);
    int error = errno;
    if (file)
        fclose(file);
    errno = error;
    return is_read;
}
