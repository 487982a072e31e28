/* Backends from the children of a ZooKeeper node.
 *
 * The client library calls back on a thread of its own, where a session keeps a copy of the children and
 * hands each complete state of it to the loop. A session owns no node, so it is worth nothing once it is
 * interrupted: any trouble, expiry included, ends it, and a new one reads everything again. */
#include <pthread.h>
#include <zookeeper/zookeeper.h>

#include "base/memory.h"
#include "base/text.h"
#include "discovery/record.h"
#include "discovery/rotation.h"

enum {
    CONNECT_TIMEOUT_MS = 2000,
    SESSION_TIMEOUT_MS = 10000,
    MAX_NODE_BYTES = 16 * KIB,
};

struct session {
    char *path;
    char *login; /* "user:password", or NULL. */

    /* For the loop. */
    struct zookeeper *zookeeper; /* NULL once it is closing. */
    pthread_t closer;

    /* For the library's thread. By name, each child's bytes, or an error code, or null while unread. */
    json_t *children;
    size_t unanswered;

    /* For both. */
    uv_async_t wake;
    _Atomic(zhandle_t *) handle;
    _Atomic(json_t *) news;
    _Atomic(const char *) problem;
    atomic_bool is_connected, is_closed;
};

struct zookeeper {
    struct rotation rotation;
    struct session *session;
    struct deadline connect_timeout;
    json_t *children;
};

struct child_request {
    struct session *session;
    char *name;
};

/* On the library's thread. */

static void give_up(struct session *session, const char *problem) {
    const char *none = NULL;
    atomic_compare_exchange_strong(&session->problem, &none, problem);
    uv_async_send(&session->wake);
}

static bool count_request(struct session *session, int result) {
    if (result == ZOK)
        session->unanswered++;
    else
        give_up(session, zerror(result));
    return result == ZOK;
}

static void count_answer(struct session *session) {
    if (--session->unanswered || session->problem)
        return;
    json_decref(atomic_exchange(&session->news, json_copy(session->children)));
    uv_async_send(&session->wake);
}

static void child_request_free(struct child_request *request) {
    free(request->name);
    free(request);
}

static void on_child(int result, const char *bytes, int length, const struct Stat *stat,
                     const void *context) {
    struct child_request *request = (struct child_request *)context;
    struct session *session = request->session;
    if (result == ZOK && length <= MAX_NODE_BYTES)
        json_object_set_new(session->children, request->name,
                            json_stringn_nocheck(length > 0 ? bytes : "", (size_t)LARGER(length, 0)));
    else if (result == ZOK || result == ZNOAUTH)
        json_object_set_new(session->children, request->name, json_integer(result));
    else if (result == ZNONODE)
        json_object_del(session->children, request->name);
    else
        give_up(session, zerror(result));
    child_request_free(request);
    count_answer(session);
}

static void read_child(struct session *session, const char *name) {
    struct child_request *request = memory_new(1, sizeof *request);
    *request = (struct child_request){.session = session, .name = text_copy(name)};
    char *path = text_format("%s/%s", session->path[1] ? session->path : "", name);
    if (!count_request(session, zoo_aget(session->handle, path, true, on_child, request)))
        child_request_free(request);
    free(path);
}

static void replace_children(struct session *session, const struct String_vector *names) {
    json_t *children = json_object();
    for (int32_t i = 0; i < names->count; i++) {
        json_t *known = json_object_get(session->children, names->data[i]);
        json_object_set(children, names->data[i], known ? known : json_null());
        if (!known)
            read_child(session, names->data[i]);
    }
    json_decref(session->children);
    session->children = children;
}

static void on_names(int result, const struct String_vector *names, const void *context) {
    struct session *session = (struct session *)context;
    if (result == ZNONODE)
        give_up(session, "the path does not exist");
    else if (result == ZNOAUTH)
        give_up(session, "the path may not be read; check the credentials and their rights");
    else if (result != ZOK)
        give_up(session, zerror(result));
    else if (names->count > RINGWAY_MAX_MEMBERS)
        give_up(session, "refused a list with more than 65,535 backends");
    else
        replace_children(session, names);
    count_answer(session);
}

static void read_names(struct session *session) {
    count_request(session, zoo_aget_children(session->handle, session->path, true, on_names, session));
}

static void on_connected(struct session *session, zhandle_t *handle) {
    session->handle = handle; /* zookeeper_init() may not have returned yet. */
    session->is_connected = true;
    if (session->login)
        zoo_add_auth(handle, "digest", session->login, (int)strlen(session->login), NULL, NULL);
    read_names(session);
}

/* A watch fires once, and the read that follows sets it again. */
static void on_event(zhandle_t *handle, int type, int state, const char *path, void *context) {
    struct session *session = context;
    if (session->problem)
        return;
    if (type == ZOO_SESSION_EVENT && state == ZOO_CONNECTED_STATE)
        on_connected(session, handle);
    else if (type == ZOO_SESSION_EVENT)
        give_up(session, "the session was lost");
    else if (strcmp(path, session->path) == 0)
        read_names(session);
    else
        read_child(session, strrchr(path, '/') + 1);
}

/* This waits for the server, for over a second if that hangs. So it has a thread of its own, and leaves the
 * helper threads to reloads and rings. */
static void *close_handle(void *context) {
    struct session *session = context;
    zookeeper_close(session->handle);
    session->is_closed = true;
    uv_async_send(&session->wake);
    return NULL;
}

/* On the loop. */

static void on_session_closed(uv_handle_t *wake) {
    struct session *session = wake->data;
    json_decref(session->children);
    json_decref(session->news);
    free(session->path);
    free(session->login);
    free(session);
}

static void end_session(struct zookeeper *zookeeper) {
    struct session *session = zookeeper->session;
    deadline_cancel(&zookeeper->connect_timeout);
    if (!session)
        return;
    zookeeper->session = NULL;
    session->zookeeper = NULL;
    give_up(session, "closed"); /* Keeps the library's thread from asking for more. */
    if (pthread_create(&session->closer, NULL, close_handle, session) != 0) {
        zookeeper_close(session->handle);
        uv_close((uv_handle_t *)&session->wake, on_session_closed);
    }
}

static void fail(struct zookeeper *zookeeper, const char *problem) {
    end_session(zookeeper);
    rotation_fail(&zookeeper->rotation, "%s", problem);
}

static void on_wake(uv_async_t *wake) {
    struct session *session = wake->data;
    struct zookeeper *zookeeper = session->zookeeper;
    if (session->is_closed) {
        pthread_join(session->closer, NULL);
        uv_close((uv_handle_t *)wake, on_session_closed);
    }
    if (!zookeeper)
        return;
    json_t *news = atomic_exchange(&session->news, NULL);
    if (news) {
        json_decref(zookeeper->children);
        zookeeper->children = news;
        source_changed(zookeeper->rotation.source);
    }
    if (session->problem)
        fail(zookeeper, session->problem);
}

static void on_connect_timeout(struct deadline *deadline) {
    struct zookeeper *zookeeper = CONTAINER_OF(deadline, struct zookeeper, connect_timeout);
    if (!zookeeper->session->is_connected)
        fail(zookeeper, "cannot connect");
}

static void on_found(struct rotation *rotation, const struct address *server) {
    struct zookeeper *zookeeper = CONTAINER_OF(rotation, struct zookeeper, rotation);
    const struct discovery_config *options = source_options(rotation->source);
    char *password = options->user ? source_read_line(rotation->source, options->password_file) : NULL;
    if (options->user && !password)
        return;
    struct session *session = zookeeper->session = memory_new(1, sizeof *session);
    session->zookeeper = zookeeper;
    session->path = text_copy(options->path);
    session->login = password ? text_format("%s:%s", options->user, password) : NULL;
    session->children = json_object();
    uv_async_init(rotation->source->loop, &session->wake, on_wake);
    session->wake.data = session;
    free(password);

    char *unbracketed = text_format("%.*s:%u", SLICE_FORMAT(address_host(server)), server->port);
    session->handle = zookeeper_init(unbracketed, on_event, SESSION_TIMEOUT_MS, NULL, session, 0);
    free(unbracketed);
    deadline_set(&zookeeper->connect_timeout, CONNECT_TIMEOUT_MS);
}

static void zookeeper_start(void *state) {
    struct zookeeper *zookeeper = state;
    rotation_resolve(&zookeeper->rotation, rotation_current(&zookeeper->rotation));
}

static const char *add_json(struct listing *listing, const json_t *record) {
    const json_t *serverset = json_object_get(record, "serviceEndpoint");
    if (serverset) {
        if (json_object_get(record, "status") && !text_is(record, "status", "ALIVE"))
            return NULL;
        return listing_add_host(listing, "", text_of(serverset, "host"), integer_of(serverset, "port"), 1);
    }
    if (!*text_of(record, "address"))
        return "it must hold host:port, or Curator or serverset JSON";
    if (json_is_false(json_object_get(record, "enabled")))
        return NULL;
    json_int_t port = integer_of(record, "port");
    return listing_add_host(listing, "", text_of(record, "address"),
                            port ? port : integer_of(record, "sslPort"), 1);
}

static const char *add_child(struct listing *listing, const json_t *child) {
    if (!json_is_string(child))
        return json_integer_value(child) == ZNOAUTH ? "it may not be read" : "it is larger than 16 KiB";
    struct slice value = without_padding((struct slice){json_string_value(child), json_string_length(child)});
    if (!slice_starts_with(value, SLICE("{")))
        return listing_add(listing, SLICE_EMPTY, value, 1);
    json_t *record = record_parse(value);
    const char *problem = add_json(listing, record);
    json_decref(record);
    return problem;
}

static void zookeeper_list(void *state, struct listing *listing) {
    const struct zookeeper *zookeeper = state;
    const char *name;
    const json_t *child;
    json_object_foreach(zookeeper->children, name, child) {
        const char *problem = add_child(listing, child);
        if (problem)
            listing_skip(listing, slice_of(name), problem);
    }
}

static void silence_library(void) {
    zoo_set_debug_level(0);
}

static void *zookeeper_open(struct source *source) {
    static uv_once_t once = UV_ONCE_INIT;
    uv_once(&once, silence_library);
    struct zookeeper *zookeeper = memory_new(1, sizeof *zookeeper);
    zookeeper->rotation = (struct rotation){.source = source, .on_found = on_found};
    zookeeper->connect_timeout.on_expiry = on_connect_timeout;
    return zookeeper;
}

static void zookeeper_stop(void *state) {
    struct zookeeper *zookeeper = state;
    end_session(zookeeper);
    rotation_close(&zookeeper->rotation);
    json_decref(zookeeper->children);
    free(zookeeper);
}

const struct source_type zookeeper_source = {.is_watched = true,
                                             .open = zookeeper_open,
                                             .start = zookeeper_start,
                                             .list = zookeeper_list,
                                             .close = zookeeper_stop};
