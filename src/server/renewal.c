#include "server/renewal.h"

#include "base/log.h"
#include "io/loop.h"
#include "server/publisher.h"
#include "server/reload.h"
#include "tls/ticket_keys.h"

enum {
    LOOK_MS = 2000,
    SETTLE_MS = 200, /* Changed files are loaded once they have stayed the same for this long. */
};

/* The certificates of a listener, or else the one that a pool shows to its backends. */
struct watched {
    const struct listener_config *listener;
    const struct pool_config *pool;
    struct tls_context
        *context;         /* A listener's own. For a pool, the one that it has yet to be given, or NULL. */
    uint64_t tried, seen; /* Digests of its files: at the last load, good or bad, and at the last look. */
};

static struct {
    struct routing *routing; /* Keeps the config for the helper thread. */
    struct watched *watched;
    size_t count;
    struct deadline next_look;
    uv_work_t work;
    bool is_looking, is_outdated, is_stopped;
} self;

/* ---- On a helper thread ---- */

static void load(struct watched *watched) {
    const struct listener_config *listener = watched->listener;
    const char *path = self.routing->config->path, *kind = listener ? "" : "pool ";
    const char *name = listener ? listener->address.text : watched->pool->name;
    struct faults faults = {0};
    struct tls_context *renewed = listener ? tls_context_for_listener(listener, path, &faults)
                                           : tls_context_for_backends(&watched->pool->tls, path, &faults);
    log_faults(&faults);
    faults_clear(&faults);
    if (!renewed) {
        log_error("the files of %s%s have changed but cannot be used, so it keeps its certificates", kind,
                  name);
        return;
    }
    if (listener) {
        tls_context_renew(watched->context, renewed);
    } else {
        tls_context_release(watched->context);
        watched->context = renewed;
    }
    log_info("renewed the certificates of %s%s", kind, name);
}

static void look(uv_work_t *work) {
    for (struct watched *watched = self.watched; watched < self.watched + self.count; watched++) {
        uint64_t digest = watched->listener ? tls_listener_files_digest(watched->listener)
                                            : tls_backend_files_digest(&watched->pool->tls);
        if (digest != watched->tried && digest == watched->seen) {
            watched->tried = digest;
            if (digest)
                load(watched);
        }
        watched->seen = digest;
    }
    block_free_spares();
}

/* ---- On the control thread ---- */

static void let_go(void) {
    deadline_cancel(&self.next_look);
    for (size_t i = 0; i < self.count; i++)
        tls_context_release(self.watched[i].context);
    if (self.routing)
        routing_release(self.routing);
    free(self.watched);
    self.routing = NULL;
    self.watched = NULL;
    self.count = 0;
}

/* A new roster has new endpoints, so no connection or session of the old certificate is used again. */
static void give_to_pool(struct watched *watched) {
    size_t index = (size_t)(watched->pool - self.routing->config->pools.items);
    struct tls_context **in_use = &publisher_settings()->pool_tls[index];
    tls_context_release(*in_use);
    *in_use = watched->context;
    watched->context = NULL;
    publisher_rebuild(index);
}

static void on_looked(uv_work_t *work, int status) {
    bool may_publish = !self.is_outdated && !self.is_stopped && !publisher_is_busy(), is_changing = false;
    for (struct watched *watched = self.watched; watched < self.watched + self.count; watched++) {
        if (watched->pool && watched->context && may_publish)
            give_to_pool(watched);
        is_changing |= watched->seen != watched->tried || (watched->pool && watched->context);
    }
    self.is_looking = false;
    deadline_set(&self.next_look, is_changing ? SETTLE_MS : LOOK_MS);
    if (self.is_outdated)
        renewal_follow();
}

static void start_look(struct deadline *deadline) {
    ticket_keys_rotate(clock_now_ms());
    self.is_looking = true;
    uv_queue_work(loop_uv(), &self.work, look, on_looked);
}

static void watch(struct watched watched, const struct tls_context *loaded) {
    watched.tried = watched.seen = tls_context_files_digest(loaded);
    self.watched[self.count++] = watched;
}

void renewal_follow(void) {
    self.is_outdated = self.is_looking;
    if (self.is_looking || self.is_stopped)
        return;
    let_go();
    const struct settings *settings = publisher_settings();
    const struct config *config = settings->config;
    self.routing = routing_hold(settings->routing);
    self.watched = memory_new(config->listeners.count + config->pools.count, sizeof *self.watched);
    for (size_t i = 0; i < config->listeners.count; i++) {
        struct tls_context *context = tls_context_hold(settings->entrances[i].tls);
        if (context)
            watch((struct watched){.listener = &config->listeners.items[i], .context = context}, context);
    }
    for (size_t i = 0; i < config->pools.count; i++)
        if (config->pools.items[i].tls.cert)
            watch((struct watched){.pool = &config->pools.items[i]}, settings->pool_tls[i]);
    self.next_look.on_expiry = start_look;
    ticket_keys_rotate(clock_now_ms());
    if (self.count)
        deadline_set(&self.next_look, LOOK_MS);
}

bool renewal_stop(void) {
    self.is_stopped = true;
    if (!self.is_looking)
        let_go();
    return !self.is_looking;
}
