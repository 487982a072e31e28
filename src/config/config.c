/* From a file to a config. */
#include "config/config.h"

#include <errno.h>
#include <libgen.h>
#include <unistd.h>

#include "base/whole_file.h"
#include "config/reader.h"

enum { LARGEST_FILE_MIB = 16 };

static const struct config_place whole_file = {0};

struct owned_config {
    struct config config;
    struct arena arena;
};

/* Adds the file's bytes to `contents`, or a fault. */
static bool read_file(const char *path, struct buffer *contents, struct faults *faults) {
    const size_t largest = (size_t)LARGEST_FILE_MIB * MIB;
    bool is_read = read_whole_file(path, largest, contents);
    if (!is_read)
        faults_add(faults, path, whole_file, "cannot read the file: %s", strerror(errno));
    else if (buffer_length(contents) > largest)
        faults_add(faults, path, whole_file, "the file may have at most %d MiB", LARGEST_FILE_MIB);
    return is_read && buffer_length(contents) <= largest;
}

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

/* Returns the top table, or NULL after a fault. */
static const struct node *reader_open(struct reader *reader, const char *path, struct slice text,
                                      struct faults *faults) {
    *reader = (struct reader){.file = path, .faults = faults};
    reader->folder = folder_of(&reader->scratch, path);
    struct syntax_error error;
    const struct node *top = tree_parse(&reader->scratch, text.data, text.length, &error);
    if (!top)
        FAULT(reader, error.place, "%s; the file must be TOML in UTF-8, with text in straight quotes",
              on_one_line(reader, slice_of(error.message)));
    return top;
}

static void reader_close(struct reader *reader) {
    arena_clear(&reader->kept);
    arena_clear(&reader->scratch);
}

static void read_config(struct reader *reader, const struct node *top, struct config *config) {
    reader->top = top;
    reader->config = config;
    read_section(reader, &top_section, top, config);
    config->path = arena_copy(&reader->kept, slice_of(reader->file));
    config->access_log_place = node_place(top, "access_log");
    finish_listeners(reader, top, config);
    finish_values(reader, node_find(top, "values"), config);
    link_routes(reader, top, config);
    const struct node *pools = node_find(top, "pools");
    for (size_t i = 0; pools && i < config->pools.count; i++)
        finish_pool(reader, &pools->children[i], &config->pools.items[i], &config->timeouts);
    const struct node *routes = node_find(top, "routes");
    for (size_t i = 0; i < config->routes.count; i++)
        finish_route(reader, node_count(routes) ? node_item(routes, i) : NULL, &config->routes.items[i]);
    if (config->log_fields.count && !config->access_log)
        WARN(reader, node_place(top, "access_log_fields"), "nothing is logged; set access_log");
    if (!config->access_log)
        config->log_fields.count = 0;
}

struct config *config_parse(const char *path, struct slice text, struct faults *faults) {
    size_t errors = faults->errors;
    struct reader reader;
    struct config config = {0};
    struct owned_config *owned = NULL;
    const struct node *top = reader_open(&reader, path, text, faults);
    if (top)
        read_config(&reader, top, &config);
    if (faults->errors == errors) {
        owned = memory_new(1, sizeof *owned);
        *owned = (struct owned_config){config, reader.kept};
        reader.kept = (struct arena){0};
    } else {
        regex_free_list(config.regexes);
    }
    reader_close(&reader);
    return owned ? &owned->config : NULL;
}

struct config *config_load(const char *path, struct faults *faults) {
    struct buffer contents = {0};
    struct config *config = NULL;
    if (read_file(path, &contents, faults))
        config = config_parse(path, buffer_bytes(&contents), faults);
    buffer_clear(&contents);
    return config;
}

void config_free(struct config *config) {
    if (!config)
        return;
    struct owned_config *owned = CONTAINER_OF(config, struct owned_config, config);
    regex_free_list(config->regexes);
    arena_clear(&owned->arena);
    free(owned);
}

bool config_load_members(const char *path, struct member_config **members, size_t *count,
                         struct faults *faults) {
    struct buffer contents = {0};
    bool is_read = false;
    *members = NULL;
    *count = 0;
    if (read_file(path, &contents, faults)) {
        struct reader reader;
        const struct node *top = reader_open(&reader, path, buffer_bytes(&contents), faults);
        is_read = top && read_members(&reader, top, members, count);
        reader_close(&reader);
    }
    buffer_clear(&contents);
    return is_read;
}
