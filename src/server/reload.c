#include "server/reload.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/log.h"
#include "io/loop.h"
#include "server/host.h"
#include "server/publisher.h"

static struct {
    const char *path;
    struct reload_history history;
    bool running, wanted, stopped;
    struct list served, waiting; /* Requests that came before this reload read the file, and after. */
    uv_work_t work;
    struct settings *loaded;
    struct faults faults;
} self;

void log_faults(const struct faults *faults) {
    struct buffer text = {0};
    faults_print(faults, &text);
    for (struct slice lines = buffer_bytes(&text); lines.length;) {
        struct slice line = slice_split(&lines, '\n');
        (faults->errors ? log_error : log_info)("%.*s", SLICE_FORMAT(line));
    }
    buffer_clear(&text);
}

void answer_change_requests(struct list *requests, const char *faults) {
    for (struct list *link; (link = list_pop(requests));) {
        struct change_request *request = CONTAINER_OF(link, struct change_request, link);
        request->on_done(request, faults);
    }
}

static void start_if_wanted(void);

static void conclude(char *faults) {
    free(self.history.last_error);
    self.history.last_error = faults;
    bool is_start = self.history.generation == 1 && !faults;
    if (!self.stopped && !is_start)
        host_notify("READY=1");
    answer_change_requests(&self.served, faults);
    self.running = false;
    start_if_wanted();
}

void reload_finish(void) {
    if (++self.history.generation > 1)
        log_info("reloaded %s: generation %" PRIu64, self.path, self.history.generation);
    conclude(NULL);
}

static void fail(void) {
    struct buffer text = {0};
    faults_print(&self.faults, &text);
    char *faults = text_format("%.*s", SLICE_FORMAT(buffer_bytes(&text)));
    buffer_clear(&text);
    faults_clear(&self.faults);
    settings_free(self.loaded);
    log_error("the reload failed, and nothing has changed");
    self.history.failures++;
    conclude(faults);
}

static void refuse_fixed_changes(const struct config *old, const struct config *new) {
    if (new->workers != old->workers && (new->workers ? new->workers : host_cpu_count()) != thread_count - 1)
        faults_add(&self.faults, self.path, (struct config_place){0},
                   "`workers` cannot change in a reload; change it back, or upgrade in place");
    if (new->io != old->io)
        faults_add(&self.faults, self.path, (struct config_place){0},
                   "`io` cannot change in a reload; change it back, or upgrade in place");
}

static void on_loaded(uv_work_t *work, int status) {
    if (self.loaded)
        refuse_fixed_changes(publisher_settings()->config, self.loaded->config);
    if (self.stopped)
        faults_add(&self.faults, self.path, (struct config_place){0}, "ringway is shutting down");
    bool ready = !self.faults.errors && settings_bind(self.loaded, publisher_settings(), &self.faults);
    log_faults(&self.faults);
    if (!ready) {
        fail();
        return;
    }
    faults_clear(&self.faults);
    publisher_stage(self.loaded, NULL);
}

/* On a helper thread. */
static void load(uv_work_t *work) {
    self.loaded = settings_load(self.path, &self.faults);
    block_free_spares();
}

static void start_if_wanted(void) {
    if (self.stopped)
        answer_change_requests(&self.waiting, "ringway is shutting down\n");
    if (self.running || !self.wanted || self.stopped)
        return;
    self.running = true;
    self.wanted = false;
    list_move(&self.waiting, &self.served);
    host_notify_reloading();
    uv_queue_work(loop_uv(), &self.work, load, on_loaded);
}

void reload_open(const char *config_path) {
    self.path = config_path;
    self.running = true;
    list_init(&self.served);
    list_init(&self.waiting);
}

void reload_request(struct change_request *request) {
    if (request)
        list_append(&self.waiting, &request->link);
    self.wanted = true;
    start_if_wanted();
}

bool reload_stop(void) {
    self.stopped = true;
    start_if_wanted();
    return !self.running;
}

bool reload_is_running(void) {
    return self.running;
}

const struct reload_history *reload_history(void) {
    return &self.history;
}
