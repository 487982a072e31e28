#include <stdio.h>

#include "config/reference/reference.h"

static json_t *value_of(const struct option *option, const struct node *node) {
    if (node->kind == NODE_LIST) {
        json_t *items = json_array();
        for (size_t i = 0; i < node->count; i++)
            json_array_append_new(items, value_of(option, &node->children[i]));
        return items;
    }
    if (node->kind == NODE_TEXT)
        return json_string(node->text);
    if (node->kind == NODE_BOOLEAN)
        return json_boolean(node->boolean);
    return option->type == OPTION_COUNT ? json_integer((json_int_t)node->number) : json_real(node->number);
}

json_t *default_of(const struct section *section, const struct option *option) {
    return option->fallback && !section->inherits ? value_of(option, option->fallback) : NULL;
}

int main(int count, char **arguments) {
    const char *format = count == 2 ? arguments[1] : "";
    if (strcmp(format, "schema") == 0) {
        print_schema();
    } else if (strcmp(format, "markdown") == 0) {
        print_markdown();
    } else if (strcmp(format, "man") == 0) {
        print_man_page();
    } else {
        fputs("Usage: reference schema|markdown|man\n", stderr);
        return 2;
    }
    return fflush(stdout) != 0;
}
