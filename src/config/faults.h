/* What is wrong with a config, and where. A zeroed list is empty. */
#pragma once

#include "base/buffer.h"
#include "config/config.h"

struct fault {
    char *file, *message;
    struct config_place place; /* Line 0 for the file as a whole. */
    bool is_warning;
};

enum {
    FAULTS_KEPT = 1000 /* This many errors, and as many warnings. Further ones are only counted. */
};

struct faults {
    struct fault *items; /* In file order. */
    size_t count, errors, warnings;
};

void faults_add(struct faults *faults, const char *file, struct config_place place, const char *format, ...)
    PRINTF_LIKE(4, 5);
void faults_warn(struct faults *faults, const char *file, struct config_place place, const char *format, ...)
    PRINTF_LIKE(4, 5);
/* Appends a line for each, in file order: "file:line:column: message". */
void faults_print(const struct faults *faults, struct buffer *out);
void faults_clear(struct faults *faults);
