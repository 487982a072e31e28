/* Walks a tree beside the tables of options. */
#include "config/reader.h"

#include <xxhash.h>

const struct option *find_option(const struct section *section, struct slice name) {
    for (size_t i = 0; i < section->count; i++)
        if (slice_equals(name, slice_of(section->options[i].name)))
            return &section->options[i];
    return NULL;
}

/* A key that is written below a [table] header belongs to that table, however it is indented. */
static void suggest_other_tables(struct buffer *advice, struct slice key) {
    const char *joint = "; it belongs in";
    for (const struct section *const *section = all_sections; *section; section++) {
        if (!find_option(*section, key))
            continue;
        buffer_format(advice, "%s %s%s", joint, (*section)->title,
                      *section == &top_section ? ", above the first [table] header" : "");
        joint = ", or in";
    }
}

static void report_unknown(struct reader *reader, const struct section *section, const struct node *node) {
    struct buffer advice = {0};
    struct guess guess = {.typed = node_key(node)};
    if (section != &members_section)
        suggest_other_tables(&advice, node_key(node));
    for (size_t i = 0; i < section->count; i++)
        guess_offer(&guess, section->options[i].name);
    if (guess.best)
        buffer_format(&advice, "; did you mean \"%s\"?", guess.best);
    if (!buffer_length(&advice))
        for (size_t i = 0; i < section->count; i++)
            buffer_format(&advice, "%s %s", i ? "," : "; the options are", section->options[i].name);

    FAULT(reader, node->key_place, "unknown option %s in %s%.*s", quoted(reader, node_key(node)),
          section->title, SLICE_FORMAT(buffer_bytes(&advice)));
    buffer_clear(&advice);
}

void check_keys(struct reader *reader, const struct section *section, const struct node *table) {
    for (size_t i = 0; i < table->count; i++)
        if (!find_option(section, node_key(&table->children[i])))
            report_unknown(reader, section, &table->children[i]);
}

void report_missing(struct reader *reader, const struct option *option, const struct node *table,
                    const char *whose) {
    FAULT(reader, node_place(table, option->name), "%s needs %s, such as %s = %s", whose, option->name,
          option->name, option->example);
}

void check_pair(struct reader *reader, const struct node *table, const char *one, const char *other) {
    const struct node *first = node_find(table, one);
    const struct node *second = node_find(table, other);
    if (!first != !second)
        FAULT(reader, (first ? first : second)->key_place, "%s needs %s; set both or neither",
              first ? one : other, first ? other : one);
}

void refuse(struct reader *reader, const struct node *table, const char *name, const char *with,
            const char *reason) {
    const struct node *node = node_find(table, name);
    if (node && !node_is_false(node))
        FAULT(reader, node->key_place, "%s cannot be used with %s, since %s; remove one of them", name, with,
              reason);
}

bool check_item_count(struct reader *reader, const struct option *option, const struct node *node,
                      size_t count) {
    if (count > option_most_items(option))
        FAULT(reader, node->place, "%s has %zu items, and may have at most %zu", option->name, count,
              option_most_items(option));
    return count <= option_most_items(option);
}

static const char *read_table(struct reader *reader, const struct option *option, const struct node *node,
                              void *target) {
    const struct section *section = option->section;
    bool is_table = node->kind == NODE_TABLE;
    read_section(reader, section, is_table ? node : NULL, target);
    if (section->has_switch && (is_table || node->kind == NODE_BOOLEAN)) {
        *(bool *)target = !node_is_false(node);
        return NULL;
    }
    if (is_table)
        return NULL;
    if (section->has_shorthand)
        return read_value(reader, section->options, node, (char *)target + section->options->offset);
    return expectation(reader, option);
}

void read_item(struct reader *reader, const struct option *option, const struct node *node, void *target) {
    reader->problem_at = 0;
    const char *problem = settle_switch(reader, option, node);
    if (!problem && !(option->may_be_false && node_is_false(node)))
        problem = (option->type == OPTION_TABLE ? read_table : read_value)(reader, option, node, target);
    if (!problem)
        return;
    struct config_place place = option->shape == SHAPE_NAMED ? node->key_place : node->place;
    if (reader->problem_at && node->is_verbatim)
        place = (struct config_place){node->place.line, node->place.column + (uint32_t)reader->problem_at,
                                      node->place.file};
    else if (reader->problem_at)
        problem = arena_format(&reader->scratch, "at byte %zu, %s", reader->problem_at, problem);
    /* A named item goes by its name, since the value of a field may be a secret. */
    if (option->shape == SHAPE_NAMED)
        FAULT(reader, place, "%s in %s: %s", quoted(reader, node_key(node)), option->name, problem);
    else if (!node_key(node).length)
        FAULT(reader, place, "%s in %s: %s", shown(reader, node), option->name, problem);
    else
        FAULT(reader, place, "%s = %s: %s", option->name, shown(reader, node), problem);
}

static size_t count_items(const struct option *option, const struct node *node) {
    return option->shape == SHAPE_NAMED ? node->count : node_count(node);
}

static void read_items(struct reader *reader, const struct option *option, const struct node *node,
                       void *target) {
    bool is_named = option->shape == SHAPE_NAMED;
    if (is_named && node->kind != NODE_TABLE) {
        FAULT(reader, node->place, "%s must be a table of names; write %s", option->name,
              option->section ? option->section->title : option->example);
        return;
    }
    CONFIG_LIST(char) list = {.count = count_items(option, node)};
    if (!check_item_count(reader, option, node, list.count))
        return;
    size_t size = value_size(option);
    list.items = arena_new(&reader->kept, list.count, size);
    memcpy(target, &list, sizeof list);
    for (size_t i = 0; i < list.count; i++)
        read_item(reader, option, is_named ? &node->children[i] : node_item(node, i), list.items + i * size);
}

static bool is_empty(const struct option *option, const struct node *node) {
    return option->shape == SHAPE_LIST && !node_count(node);
}

void read_section(struct reader *reader, const struct section *section, const struct node *table,
                  void *target) {
    for (size_t i = 0; i < section->count; i++) {
        const struct option *option = &section->options[i];
        const struct node *node = node_find(table, option->name);
        void *field = (char *)target + option->offset;
        if (table && option->required && (!node || is_empty(option, node)))
            report_missing(reader, option, table, section->title);
        if (!node)
            node = option->fallback;

        if (node)
            (option->shape == SHAPE_SINGLE ? read_item : read_items)(reader, option, node, field);
        else if (option->type == OPTION_TABLE && option->shape == SHAPE_SINGLE)
            read_section(reader, option->section, NULL, field);
    }
    if (table)
        check_keys(reader, section, table);
}

uint64_t hash_node(const struct node *node, uint64_t seed) {
    if (!node)
        return seed;
    double facts[] = {node->kind, node->number, node->boolean};
    uint64_t hash = XXH3_64bits_withSeed(node->key, node->key_length, seed);
    hash =
        XXH3_64bits_withSeed(node->text, node->text_length, XXH3_64bits_withSeed(facts, sizeof facts, hash));
    uint64_t sum_in_any_order = hash;
    for (size_t i = 0; i < node->count; i++)
        sum_in_any_order += hash_node(&node->children[i], hash);
    return sum_in_any_order;
}
