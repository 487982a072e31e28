/* A file that holds one line, such as a token or a password. */
#pragma once

#include "base/slice.h"

/* Why this is not one line of text, in words that never quote it; or NULL. */
const char *line_problem(struct slice line);

/* Returns the line without its padding, to be released with free(). Or returns NULL, and sets `*problem` to
 * a message that never quotes the contents. If the file is a pipe, it blocks only with `may_wait`. */
char *line_file_read(const char *path, bool may_wait, const char **problem);
