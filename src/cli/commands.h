/* The subcommands. Each returns the program's exit status. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { EXIT_USAGE = 2 };

/* The command line, once it is known to suit the command. */
struct arguments {
    char **operands;
    size_t operand_count;
    const char *pool, *keys_path; /* NULL if not given. */
    size_t next;
    bool json;
};

int command_check(const struct arguments *arguments);
int command_route(const struct arguments *arguments);
int command_diff(const struct arguments *arguments);
