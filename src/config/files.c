/* From files to one tree. */
#include <errno.h>
#include <glob.h>
#include <libgen.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/whole_file.h"
#include "config/names.h"
#include "config/reader.h"

/* Links are not followed, so paths stay good when a link to the folder is swapped. */
static const char *folder_of(struct arena *arena, const char *path) {
    const char *folder = dirname(arena_copy(arena, slice_of(path)));
    if (folder[0] == '/')
        return folder;
    char *current = get_current_dir_name();
    if (current)
        folder = strcmp(folder, ".") ? arena_format(arena, "%s/%s", current, folder)
                                     : arena_copy(arena, slice_of(current));
    free(current);
    return folder;
}

const char *absolute_path(struct reader *reader, const struct node *node, const char *path) {
    const char *folder = node->place.file ? folder_of(&reader->scratch, node->place.file) : reader->folder;
    return path[0] == '/' ? path : arena_format(&reader->kept, "%s/%s", folder, path);
}

void reader_open(struct reader *reader, const char *path, struct faults *faults) {
    *reader = (struct reader){.file = path, .faults = faults};
    reader->folder = folder_of(&reader->scratch, path);
}

const struct node *reader_parse(struct reader *reader, const char *included, struct slice text) {
    struct syntax_error error;
    const struct node *top = tree_parse(&reader->scratch, included, text.data, text.length, &error);
    if (!top)
        FAULT(reader, error.place, "%s; the file must be TOML in UTF-8, with text in straight quotes",
              on_one_line(reader, slice_of(error.message)));
    return top;
}

const struct node *reader_load(struct reader *reader, const char *included) {
    const struct config_place whole_file = {.file = included};
    const size_t largest = (size_t)LARGEST_CONFIG_MIB * MIB;
    const struct node *top = NULL;
    struct buffer contents = {0};
    if (!read_whole_file(included ? included : reader->file, largest, &contents))
        FAULT(reader, whole_file, "cannot read the file: %s", strerror(errno));
    else if ((reader->bytes_read += buffer_length(&contents)) > largest)
        FAULT(reader, whole_file, "%s may have at most %d MiB", included ? "all files together" : "the file",
              LARGEST_CONFIG_MIB);
    else
        top = reader_parse(reader, included, buffer_bytes(&contents));
    buffer_clear(&contents);
    return top;
}

/* ---- Joining trees ---- */

static void add_node(struct buffer *nodes, const struct node *node) {
    buffer_append(nodes, (struct slice){(const char *)node, sizeof *node});
}

/* Gives the parent these children, and clears the buffer. */
static void adopt(struct reader *reader, struct node *parent, struct buffer *nodes) {
    parent->count = buffer_length(nodes) / sizeof *parent;
    struct node *children = arena_new(&reader->scratch, parent->count, sizeof *children);
    put_slice((char *)children, buffer_bytes(nodes));
    parent->children = children;
    buffer_clear(nodes);
}

static void report_repeat(struct reader *reader, const struct node *first, const struct node *second) {
    FAULT(reader, second->key_place, "%s is also set in %s, on line %u; keep one",
          quoted(reader, node_key(second)), first->key_place.file ? first->key_place.file : reader->file,
          first->key_place.line);
}

static void check_repeats(struct reader *reader, const struct node *table) {
    const char **keys = arena_new(&reader->scratch, table->count, sizeof *keys);
    for (size_t i = 0; i < table->count; i++)
        keys[i] = table->children[i].key;
    struct names names = names_index(&reader->scratch, keys, table->count);
    for (size_t i = 0; i < table->count; i++)
        if (names_find(&names, keys[i]) != i)
            report_repeat(reader, &table->children[names_find(&names, keys[i])], &table->children[i]);
}

/* A list gets the items of all files, and a table their entries. Anything else may stand in one. */
static void join_option(struct reader *reader, const struct option *option, const struct node *tops,
                        size_t count, struct buffer *joined) {
    struct node all = {0};
    struct buffer children = {0};
    for (const struct node *top = tops; top < tops + count; top++) {
        const struct node *node = node_find(top, option->name);
        if (!node)
            continue;
        if (all.key && option->shape != SHAPE_LIST && (node->kind != NODE_TABLE || all.kind != NODE_TABLE))
            report_repeat(reader, &all, node);
        all = all.key ? all : *node;
        for (size_t i = 0; i < (option->shape == SHAPE_LIST ? node_count(node) : node->count); i++)
            add_node(&children, option->shape == SHAPE_LIST ? node_item(node, i) : &node->children[i]);
    }
    if (!all.key)
        return;
    all.kind = option->shape == SHAPE_LIST ? NODE_LIST : all.kind;
    adopt(reader, &all, &children);
    if (all.kind == NODE_TABLE)
        check_repeats(reader, &all);
    add_node(joined, &all);
}

/* ---- include ---- */

struct inclusion {
    struct buffer tops;
    struct buffer seen; /* The device and inode of each file, since two patterns may name the same. */
};

static bool is_new_file(struct inclusion *inclusion, const char *path) {
    struct stat file;
    if (stat(path, &file) != 0)
        return true;
    uint64_t identity[] = {file.st_dev, file.st_ino};
    struct slice seen = buffer_bytes(&inclusion->seen);
    if (memmem(seen.data, seen.length, identity, sizeof identity))
        return false;
    buffer_append(&inclusion->seen, (struct slice){(const char *)identity, sizeof identity});
    return true;
}

static void include_file(struct reader *reader, struct inclusion *inclusion, const char *path) {
    if (!is_new_file(inclusion, path) || reader->bytes_read > (size_t)LARGEST_CONFIG_MIB * MIB)
        return;
    const struct node *top = reader_load(reader, arena_copy(&reader->kept, slice_of(path)));
    if (node_find(top, "include"))
        FAULT(reader, node_place(top, "include"), "only the config itself may have include; move it there");
    if (top)
        add_node(&inclusion->tops, top);
}

/* A wildcard may match nothing, but its folder must be there. */
static void include_pattern(struct reader *reader, struct inclusion *inclusion, const struct node *node,
                            const char *pattern) {
    struct buffer escaped = {0};
    for (const char *at = reader->folder; pattern[0] != '/' && *at; at++)
        buffer_format(&escaped, "%s%c", strchr("*?[\\", *at) ? "\\" : "", *at);
    const char *whole = arena_format(&reader->scratch, "%.*s%s%s", SLICE_FORMAT(buffer_bytes(&escaped)),
                                     pattern[0] == '/' ? "" : "/", pattern);
    buffer_clear(&escaped);
    glob_t found = {0};
    if (!strpbrk(pattern, "*?["))
        include_file(reader, inclusion, absolute_path(reader, node, pattern));
    else if (glob(whole, GLOB_ERR, NULL, &found) == GLOB_ABORTED)
        FAULT(reader, node->place, "cannot read the folder of %s: %s", shown(reader, node), strerror(errno));
    for (size_t i = 0; i < found.gl_pathc; i++)
        include_file(reader, inclusion, found.gl_pathv[i]);
    globfree(&found);
}

const struct node *reader_include(struct reader *reader, const struct node *top) {
    const struct node *list = node_find(top, "include");
    if (!list)
        return top;
    size_t errors = reader->faults->errors;
    struct inclusion inclusion = {0};
    is_new_file(&inclusion, reader->file);
    for (size_t i = 0; i < node_count(list); i++) {
        const char *pattern = NULL;
        read_item(reader, find_option(&top_section, SLICE("include")), node_item(list, i), &pattern);
        if (pattern)
            include_pattern(reader, &inclusion, node_item(list, i), pattern);
    }
    add_node(&inclusion.tops, top);
    buffer_clear(&inclusion.seen);

    struct node *joined = arena_new(&reader->scratch, 1, sizeof *joined), tops = {0};
    struct buffer options = {0};
    adopt(reader, &tops, &inclusion.tops);
    for (size_t i = 0; i < tops.count; i++)
        check_keys(reader, &top_section, &tops.children[i]);
    for (size_t i = 0; i < top_section.count; i++)
        join_option(reader, &top_section.options[i], tops.children, tops.count, &options);
    *joined = *top;
    adopt(reader, joined, &options);
    return reader->faults->errors == errors ? joined : NULL;
}
