/* A TOML document as plain values that know where they were written. C++ reads this header too. */
#pragma once

#include <stdbool.h>

#include "base/arena.h"
#include "config/place.h"

enum node_kind {
    NODE_TEXT,
    NODE_NUMBER,
    NODE_BOOLEAN,
    NODE_DATE,
    NODE_LIST,
    NODE_TABLE,
};

struct node {
    enum node_kind kind;
    struct config_place place, key_place;
    const char *key, *text; /* Only a value in a table has a key. */
    size_t key_length, text_length;
    double number;
    bool boolean;
    bool is_verbatim;            /* Its text stands between two quotes on one line, with no escape. */
    const struct node *children; /* In file order. */
    size_t count;
};

struct syntax_error {
    const char *message;
    struct config_place place;
};

/* Returns the top table, or NULL and the error. All of it lives in `arena`, and its places have `file`. */
const struct node *tree_parse(struct arena *arena, const char *file, const char *text, size_t length,
                              struct syntax_error *error);
