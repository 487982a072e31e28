/* The subcommands. Each returns the program's exit status. */
#pragma once

#include "proxy/explain.h"

enum { EXIT_USAGE = 2 };

/* The command line, once it is known to suit the command. */
struct arguments {
    char **operands;
    size_t operand_count;
    const char *pool, *keys_path; /* NULL if not given. */
    size_t next;
    bool json;
    struct question question;
    const char *data; /* As given to -d. */
};

int command_check(const struct arguments *arguments);
int command_route(const struct arguments *arguments);
int command_explain(const struct arguments *arguments);
int command_diff(const struct arguments *arguments);
