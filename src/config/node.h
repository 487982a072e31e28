/* Looking into a tree. */
#pragma once

#include "base/slice.h"
#include "config/tree.h"

static inline struct slice node_key(const struct node *node) {
    return node->key ? (struct slice){node->key, node->key_length} : SLICE_EMPTY;
}

static inline struct slice node_text(const struct node *node) {
    return (struct slice){node->text, node->text_length};
}

/* The functions below take NULL for a value that is absent. */

static inline const struct node *node_find(const struct node *table, const char *key) {
    for (size_t i = 0; table && i < table->count; i++)
        if (slice_equals(node_key(&table->children[i]), slice_of(key)))
            return &table->children[i];
    return NULL;
}

/* A value that is no list counts as a list of one. */
static inline size_t node_count(const struct node *list) {
    if (!list)
        return 0;
    return list->kind == NODE_LIST ? list->count : 1;
}

static inline const struct node *node_item(const struct node *list, size_t index) {
    return list && list->kind == NODE_LIST ? &list->children[index] : list;
}

static inline bool node_is_false(const struct node *node) {
    return node && node->kind == NODE_BOOLEAN && !node->boolean;
}

/* Where a table has this key, or else where the table is. */
static inline struct config_place node_place(const struct node *table, const char *key) {
    const struct node *found = node_find(table, key);
    const struct config_place nowhere = {0};
    if (found)
        return found->place;
    return table ? table->place : nowhere;
}
