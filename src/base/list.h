/* A circular intrusive list. The list and its items have the same type, and a zeroed item is in no list. */
#pragma once

#include <stdbool.h>

#include "base/macros.h"

struct list {
    struct list *next, *previous;
};

/* The body may remove `item`, but no other. */
#define LIST_EACH(item, head)                                                                                \
    for (struct list *item = (head)->next, *item##_next; item##_next = (item)->next, (item) != (head);       \
         (item) = item##_next)

static inline void list_init(struct list *list) {
    list->next = list->previous = list;
}

static inline bool list_is_empty(const struct list *list) {
    return list->next == list;
}

static inline bool list_is_linked(const struct list *item) {
    return item->next != NULL;
}

static inline void list_prepend(struct list *list, struct list *item) {
    *item = (struct list){.next = list->next, .previous = list};
    list->next->previous = item;
    list->next = item;
}

static inline void list_append(struct list *list, struct list *item) {
    list_prepend(list->previous, item);
}

/* Does nothing to an item that is in no list. */
static inline void list_remove(struct list *item) {
    if (!list_is_linked(item))
        return;
    item->previous->next = item->next;
    item->next->previous = item->previous;
    *item = (struct list){0};
}

/* Removes and returns the first item, or NULL. */
static inline struct list *list_pop(struct list *list) {
    struct list *first = list->next;
    if (first == list)
        return NULL;
    list->next = first->next;
    first->next->previous = list;
    *first = (struct list){0};
    return first;
}

/* Makes `to` a list of all that `from` held, and leaves `from` empty. */
static inline void list_move(struct list *from, struct list *to) {
    list_init(to);
    if (!list_is_empty(from)) {
        *to = *from;
        to->next->previous = to->previous->next = to;
    }
    list_init(from);
}
