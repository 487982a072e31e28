/* A discovery source. Each type only follows its registry and emits whole lists; retries, coalescing, limits,
 * the last good list and status are here.
 *
 *   start() --> source_changed() --> list() --> the owner's on_change
 *     ^     \-> source_fail() or source_restart() --\
 *     \---------------------------------------------/                                                     */
#pragma once

#include "base/deadline.h"
#include "discovery/dns.h"
#include "discovery/listing.h"
#include "discovery/membership.h"

struct source;

struct source_type {
    bool is_watched; /* Changes are pushed to it, so its list is current for as long as it does not fail. */
    void *(*open)(struct source *source);
    /* Begins an attempt to follow the registry. */
    void (*start)(void *state);
    /* Emits what it last knew in full. Called some time after source_changed(). */
    void (*list)(void *state, struct listing *listing);
    /* Frees `state`, perhaps later in the loop, and never uses the source again. */
    void (*close)(void *state);
    /* For an upgrade, if it remembers what the registry will not say again. Otherwise NULL. */
    json_t *(*record)(const void *state);
    void (*restore)(void *state, const json_t *record);
};

extern const struct source_type srv_source, file_source, consul_source, etcd_source, zookeeper_source,
    kubernetes_source;

struct source {
    /* For its type and its owner to read. A reload replaces `pool`, so keep no pointer into it. */
    uv_loop_t *loop;
    struct dns *dns;
    const struct pool_config *pool;
    struct listing listing; /* The last good list. */

    const struct source_type *type;
    void *state;
    struct membership_owner owner;
    struct deadline next_start, next_list;
    bool has_data, is_settled, is_failing, is_refused;
    uint64_t backoff_ms, recovered_ms, listed_ms, current_ms;
    uint64_t updates, errors;
    char last_error[SOURCE_ERROR_SIZE];
};

/* For the owner. `on_change` follows a new listing, and the first failure. */
struct source *source_new(uv_loop_t *loop, struct dns *dns, struct membership_owner owner);
/* `pool` has a source, and the previous one is still valid. A source whose options changed starts afresh,
 * but keeps its listing until it has a new one. */
void source_configure(struct source *source, const struct pool_config *pool);
/* For an upgrade. The record is NULL if there has never been a list. */
json_t *source_record(const struct source *source);
void source_restore(struct source *source, const json_t *record);
void source_free(struct source *source);
struct discovery_status source_status(const struct source *source);

/* For a type. */
static inline const struct discovery_config *source_options(const struct source *source) {
    return &source->pool->discovery;
}

/* The registry answered, and the list may be different. */
void source_changed(struct source *source);
/* The registry answered, and the list is as it was. */
void source_confirm(struct source *source);
/* The attempt is over. Another starts after a pause that grows. The message must hold no secret. */
void source_fail(struct source *source, const char *format, ...) PRINTF_LIKE(2, 3);
/* Reads a file of one line, such as a token, for the caller to free. Returns NULL after source_fail(). */
char *source_read_line(struct source *source, const char *path);
/* Calls start() after `delay_ms`, instead of whenever it was due. */
void source_restart(struct source *source, uint64_t delay_ms);
