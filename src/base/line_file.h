/* A file that holds one line, such as a token or a password. */
#pragma once

#include <stdbool.h>

/* Returns the line without its padding, to be released with free(). Or returns NULL, and sets `*problem` to
 * words that never quote the file. Only with `may_wait` does it wait for the writer of a pipe. */
char *line_file_read(const char *path, bool may_wait, const char **problem);
