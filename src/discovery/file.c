/* Backends from a TOML file.
 *
 * It polls the path, which follows renames and swaps of any symbolic link on the way, on any file system.
 * The looking and reading happen on a helper thread. */
#include <sys/stat.h>

#include "base/memory.h"
#include "config/faults.h"
#include "discovery/source.h"

enum {
    POLL_INTERVAL_MS = 100,
    RETRY_INTERVAL_MS = 500, /* In place of a backoff: there is no server to spare. */
    QUIET_MS = 50,           /* A file that grows within this time of being read was half written. */
};

struct reading {
    struct stat version; /* Zeroed if there is no file. */
    bool is_done, is_valid;
    struct member_config *members;
    size_t count;
    struct faults faults;
};

struct file {
    struct source *source; /* NULL once closed. */
    char *path;
    uv_work_t work;
    bool is_working;
    struct stat version; /* Of the last reading, good or bad. */
    bool is_valid;
    struct reading next, good;
};

static void reading_clear(struct reading *reading) {
    free(reading->members);
    faults_clear(&reading->faults);
    *reading = (struct reading){0};
}

static void file_free(struct file *file) {
    reading_clear(&file->next);
    reading_clear(&file->good);
    free(file->path);
    free(file);
}

static struct stat version_of(const char *path) {
    struct stat version;
    return stat(path, &version) == 0 ? version : (struct stat){0};
}

static bool same_file(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool same_version(const struct stat *a, const struct stat *b) {
    return same_file(a, b) && a->st_size == b->st_size && a->st_ctim.tv_sec == b->st_ctim.tv_sec &&
           a->st_ctim.tv_nsec == b->st_ctim.tv_nsec;
}

static void look(uv_work_t *work) {
    struct file *file = CONTAINER_OF(work, struct file, work);
    struct reading *next = &file->next;
    next->version = version_of(file->path);
    if (file->is_valid && same_version(&next->version, &file->version))
        return;
    next->is_valid = config_load_members(file->path, &next->members, &next->count, &next->faults);
    uv_sleep(QUIET_MS);
    struct stat after = version_of(file->path);
    next->is_done = same_version(&next->version, &after) || !same_file(&next->version, &after);
}

static char *fault_place(const struct fault *fault) {
    if (!fault->place.line)
        return text_copy(fault->file);
    return text_format("%s:%u:%u", fault->file, fault->place.line, fault->place.column);
}

static void on_looked(uv_work_t *work, int status) {
    struct file *file = CONTAINER_OF(work, struct file, work);
    struct reading *next = &file->next;
    file->is_working = false;
    if (!file->source) {
        file_free(file);
        return;
    }
    uint64_t delay_ms = POLL_INTERVAL_MS;
    if (next->is_done) {
        file->version = next->version;
        file->is_valid = next->is_valid;
    }
    if (next->is_done && next->is_valid) {
        reading_clear(&file->good);
        file->good = *next;
        *next = (struct reading){0};
        source_changed(file->source);
    } else if (next->is_done) {
        char *place = fault_place(&next->faults.items[0]);
        source_fail(file->source, "%s: %s", place, next->faults.items[0].message);
        free(place);
        delay_ms = RETRY_INTERVAL_MS;
    } else if (file->is_valid) {
        source_confirm(file->source);
    }
    reading_clear(next);
    source_restart(file->source, delay_ms);
}

static void *file_open(struct source *source) {
    struct file *file = memory_new(1, sizeof *file);
    file->source = source;
    file->path = text_copy(source_options(source)->path);
    return file;
}

static void file_start(void *state) {
    struct file *file = state;
    file->is_working = true;
    uv_queue_work(file->source->loop, &file->work, look, on_looked);
}

static void file_list(void *state, struct listing *listing) {
    const struct reading *good = &((const struct file *)state)->good;
    for (size_t i = 0; i < good->count; i++)
        listing_append(listing, &good->members[i]);
    for (size_t i = 0; i < good->faults.count; i++) {
        const struct fault *fault = &good->faults.items[i];
        char *place = fault_place(fault);
        if (!fault->is_warning)
            listing_skip(listing, slice_of(place), fault->message);
        free(place);
    }
}

static void file_close(void *state) {
    struct file *file = state;
    file->source = NULL;
    if (!file->is_working)
        file_free(file);
}

const struct source_type file_source = {
    .open = file_open, .start = file_start, .list = file_list, .close = file_close};
