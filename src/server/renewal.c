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

struct watched {
    const struct listener_config *listener;
    struct tls_context *context;
    uint64_t tried, seen; /* Digests of its files: at the last load, good or bad, and at the last look. */
};

static struct {
    struct routing *routing; /* Keeps the config for the helper thread. */
    struct watched *listeners;
    size_t count;
    struct deadline next_look;
    uv_work_t work;
    bool is_looking, is_outdated, is_stopped;
} self;

/* ---- On a helper thread ---- */

static void load(const struct watched *watched) {
    struct faults faults = {0};
    struct tls_context *renewed =
        tls_context_for_listener(watched->listener, self.routing->config->path, &faults);
    log_faults(&faults);
    faults_clear(&faults);
    if (renewed) {
        tls_context_renew(watched->context, renewed);
        log_info("renewed the certificates of %s", watched->listener->address.text);
    } else {
        log_error("the files of %s have changed but cannot be used, so it keeps its certificates",
                  watched->listener->address.text);
    }
}

static void look(uv_work_t *work) {
    for (struct watched *watched = self.listeners; watched < self.listeners + self.count; watched++) {
        uint64_t digest = tls_listener_files_digest(watched->listener);
        if (digest != watched->tried && digest == watched->seen) {
            watched->tried = digest;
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
        tls_context_release(self.listeners[i].context);
    if (self.routing)
        routing_release(self.routing);
    free(self.listeners);
    self.routing = NULL;
    self.listeners = NULL;
    self.count = 0;
}

static void on_looked(uv_work_t *work, int status) {
    bool is_changing = false;
    for (size_t i = 0; i < self.count; i++)
        is_changing |= self.listeners[i].seen != self.listeners[i].tried;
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

void renewal_follow(void) {
    self.is_outdated = self.is_looking;
    if (self.is_looking || self.is_stopped)
        return;
    let_go();
    const struct settings *settings = publisher_settings();
    const struct config *config = settings->config;
    self.routing = routing_hold(settings->routing);
    self.listeners = memory_new(config->listeners.count, sizeof *self.listeners);
    for (size_t i = 0; i < config->listeners.count; i++) {
        struct tls_context *context = tls_context_hold(settings->entrances[i].tls);
        if (context)
            self.listeners[self.count++] =
                (struct watched){&config->listeners.items[i], context, tls_context_files_digest(context),
                                 tls_context_files_digest(context)};
    }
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
