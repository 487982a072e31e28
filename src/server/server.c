/* The control thread: it starts the workers, serves the admin listener, and handles signals. */
#include "server/server.h"

#include <errno.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/log.h"
#include "dial/dial.h"
#include "proxy/body_budget.h"
#include "server/host.h"
#include "server/publisher.h"
#include "server/reload.h"
#include "server/renewal.h"
#include "server/worker.h"

enum { SHUTDOWN_CHECK_MS = 5, ADMIN_CLIENTS_MAX = 256 };

static const int handled_signals[] = {SIGHUP, SIGUSR1, SIGUSR2, SIGTERM, SIGINT};

static struct {
    uint64_t started_ms;
    struct mailbox mailbox;
    uv_signal_t signals[COUNT_OF(handled_signals)];
    uv_async_t traffic_alarm;

    struct admin admin;
    struct ports admin_ports;
    size_t admin_clients, admin_clients_max;

    bool stopping, aborted;
    uint64_t stopping_since_ms;
    struct deadline shutdown_check;
} self;

/* ---- The admin listener ---- */

static const char *driver_name(void) {
    return workers_rings().count ? "io_uring" : "libuv";
}

static struct admin_view view(void) {
    const struct reload_history *history = reload_history();
    struct worker_totals totals = workers_totals();
    struct admin_view view = {
        .config = publisher_settings()->config,
        .routing = publisher_settings()->routing,
        .token = publisher_settings()->token,
        .io = driver_name(),
        .uptime_ms = clock_now_ms() - self.started_ms,
        .unready = self.stopping               ? "ringway is shutting down"
                   : publisher_knows_members() ? NULL
                                               : "discovery has not yet given every pool its members",
        .generation = history->generation,
        .failed_reloads = history->failures,
        .last_error = history->last_error,
        .connections = totals.connections,
        .max_connections = publisher_max_connections(),
        .connections_accepted = totals.accepted,
        .connections_refused = totals.refused,
        .body_bytes = body_budget_used(),
        .body_memory = publisher_settings()->config->body_memory,
        .bodies_refused = totals.bodies_refused,
        .access_lines_dropped = publisher_access_lines_dropped(),
    };
    memcpy(view.unrouted, totals.unrouted, sizeof view.unrouted);
    return view;
}

static int64_t certificate_expiry(size_t listener) {
    const struct settings *settings = publisher_settings();
    struct tls_context *context =
        listener < settings->entrance_count ? settings->entrances[listener].tls : NULL;
    context = context ? tls_context_hold_latest(context) : NULL;
    int64_t expiry = context ? tls_context_expiry(context) : 0;
    tls_context_release(context);
    return expiry;
}

static void on_admin_accept(struct ports *ports, const struct entrance *entrance, int fd,
                            const struct ip *peer) {
    if (self.admin_clients == self.admin_clients_max || self.admin.service.draining) {
        refuse_client(entrance, fd);
        return;
    }
    self.admin_clients++;
    service_accept(&self.admin.service, fd, peer, NULL, false);
}

static void on_admin_client_closed(struct service *service) {
    self.admin_clients--;
}

static void log_start_of_service(const struct config *config) {
    for (size_t i = 0; i < config->listeners.count; i++)
        log_info("listening on %s%s", config->listeners.items[i].address.text,
                 config->listeners.items[i].certificates.count ? " with TLS" : "");
    const struct address *admin = &config->admin.listen;
    if (config->admin.enabled && admin->kind == ADDRESS_UNIX)
        log_info("status at /status on %s", admin->text);
    else if (config->admin.enabled)
        log_info("status at http://%s%s/status", admin->kind == ADDRESS_ANY ? "localhost" : "", admin->text);
    log_info("version " RINGWAY_VERSION ", %u worker%s on %s, up to %zu connections", thread_count - 1,
             thread_count == 2 ? "" : "s", driver_name(), publisher_max_connections());
    log_info("ready");
}

static void on_settings_live(void) {
    const struct settings *settings = publisher_settings();
    const struct config *config = settings->config;
    if (config->admin.enabled)
        admin_start(&self.admin);
    ports_update(&self.admin_ports, &settings->admin, config->admin.enabled);
    if (!self.stopping && reload_history()->generation == 0)
        log_start_of_service(config);
    renewal_follow();
    reload_finish();
}

/* ---- Shutdown ---- */

static void exit_now(int status) {
    log_stop();
    _exit(status);
}

static void close_control(uint64_t wait_ms) {
    bool joined = workers_join(wait_ms);
    ports_update(&self.admin_ports, NULL, 0);
    service_drain(&self.admin.service);
    service_abort(&self.admin.service);
    publisher_close();
    if (!joined)
        exit_now(EXIT_SUCCESS);
    dial_close_thread();
    loop_stop();
}

static void check_shutdown(struct deadline *deadline) {
    const struct settings *settings = publisher_settings();
    uint64_t limit_ms = settings ? settings->config->timeouts.shutdown_ms : UINT32_MAX;
    uint64_t spent_ms = clock_now_ms() - self.stopping_since_ms;
    if (renewal_stop() && reload_stop() && !publisher_is_busy() && workers_are_idle()) {
        close_control(limit_ms - SMALLER(limit_ms, spent_ms));
        return;
    }
    if (spent_ms >= limit_ms) {
        if (!self.aborted)
            log_info("the shutdown timeout passed: closing %zu connections",
                     (size_t)workers_totals().connections);
        self.aborted = true;
        workers_abort();
    }
    deadline_set(deadline, SHUTDOWN_CHECK_MS);
}

static void shut_down(void) {
    if (self.stopping) {
        log_info("a second signal came: exiting at once");
        exit_now(EXIT_FAILURE);
    }
    log_info("shutting down");
    host_notify("STOPPING=1");
    self.stopping = true;
    self.stopping_since_ms = clock_now_ms();
    reload_stop();
    renewal_stop();
    workers_drain();
    publisher_stop_listening();
    self.shutdown_check.on_expiry = check_shutdown;
    deadline_set(&self.shutdown_check, 0);
}

/* These would end the process while it starts, before it has handlers for them. */
static void mask_routine_signals(int how) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGHUP);
    sigaddset(&signals, SIGUSR1);
    sigaddset(&signals, SIGUSR2);
    pthread_sigmask(how, &signals, NULL);
}

static void on_signal(uv_signal_t *handle, int signal) {
    if (signal == SIGHUP)
        reload_request(NULL);
    else if (signal == SIGUSR1)
        publisher_reopen_access_log();
    else if (signal == SIGUSR2) /* nginx's users send it to upgrade. */
        log_error("USR2 does nothing; restart ringway to run a new version");
    else
        shut_down();
}

/* ---- Start ---- */

static void on_traffic_alarm(uv_async_t *handle) {
    publisher_review_traffic();
}

static void raise_traffic_alarm(void) {
    uv_async_send(&self.traffic_alarm);
}

static void explain_missing_rings(enum io_choice choice) {
    const struct worker_rings rings = workers_rings();
    const char *cause = strerror(rings.error);
    const char *advice =
        rings.error == ENOMEM ? "; raise the limit on locked memory (LimitMEMLOCK, ulimit -l)" : "";
    if (choice == IO_URING)
        log_error("io_uring is not available: %s%s; set io = \"auto\" or \"libuv\"", cause, advice);
    else if (rings.count)
        log_info("only %u of %u workers got io_uring (%s), so the others use libuv%s", rings.count,
                 thread_count - 1, cause, advice);
    else
        log_info("io_uring is not available (%s), so I/O uses libuv%s", cause, advice);
}

static void open_control(int descriptors) {
    static const struct admin_host host = {
        view, publisher_pool, worker_connections, certificate_expiry, reload_request, publisher_rebuild};
    mailbox_open(&self.mailbox);
    dial_open_thread();
    uv_async_init(loop_uv(), &self.traffic_alarm, on_traffic_alarm);
    for (size_t i = 0; i < COUNT_OF(handled_signals); i++) {
        uv_signal_init(loop_uv(), &self.signals[i]);
        uv_signal_start(&self.signals[i], on_signal, handled_signals[i]);
    }
    admin_init(&self.admin, &host);
    self.admin.service.on_client_closed = on_admin_client_closed;
    self.admin_clients_max = SMALLER((size_t)descriptors / 16, ADMIN_CLIENTS_MAX);
    ports_init(&self.admin_ports, on_admin_accept);
    self.started_ms = clock_now_ms();
}

/* The signal handlers stay to the end: without them, a late HUP would kill the process. */
static void close_handles(void) {
    for (size_t i = 0; i < COUNT_OF(handled_signals); i++)
        uv_unref((uv_handle_t *)&self.signals[i]);
    uv_close((uv_handle_t *)&self.traffic_alarm, NULL);
    mailbox_close(&self.mailbox);
    loop_close();
}

/* Descriptors from the ceiling up are kept for probes, discovery and the admin listener. Half of the rest go
 * to clients, and half to their backends. */
static int serve(struct settings *settings, const char *config_path, int descriptors) {
    const struct config *config = settings->config;
    int ceiling = descriptors - SMALLER(descriptors / 8, 2048);
    thread_count = (config->workers ? config->workers : host_cpu_count()) + 1;
    thread_index = thread_count - 1;
    int error = loop_open(LOOP_LIBUV, descriptors);
    if (!error) {
        open_control(descriptors);
        error = workers_start(config->io, ceiling, &self.mailbox);
    }
    if (workers_rings().error) {
        explain_missing_rings(config->io);
        if (config->io == IO_URING)
            exit_now(EXIT_FAILURE);
    }
    int in_use = dup(STDERR_FILENO);
    close(in_use);
    if (error || in_use < 0 || in_use + 2 > ceiling) {
        log_error("cannot start %u workers with a limit of %d descriptors: %s", thread_count - 1, descriptors,
                  strerror(error ? error : EMFILE));
        exit_now(EXIT_FAILURE);
    }

    publisher_open((size_t)(ceiling - in_use) / 2, on_settings_live, raise_traffic_alarm);
    reload_open(config_path);
    publisher_stage(settings);
    mask_routine_signals(SIG_UNBLOCK);
    loop_run();
    close_handles();
    log_info("stopped");
    return EXIT_SUCCESS;
}

int server_run(const char *config_path) {
    mask_routine_signals(SIG_BLOCK);
    host_fill_standard_descriptors();
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    /* Or glibc would learn to keep large freed blocks in the arena of every helper thread. */
    mallopt(M_MMAP_THRESHOLD, 2 * MIB);
    mallopt(M_TRIM_THRESHOLD, 4 * MIB);

    struct faults faults = {0};
    struct settings *settings = settings_load(config_path, &faults);
    bool ready = settings && settings_bind(settings, NULL, &faults);
    struct buffer text = {0};
    faults_print(&faults, &text);
    fprintf(stderr, "%.*s", SLICE_FORMAT(buffer_bytes(&text)));
    buffer_clear(&text);
    faults_clear(&faults);
    if (!ready) {
        settings_free(settings);
        return EXIT_FAILURE;
    }
    int descriptors = host_raise_descriptor_limit();
    host_reserve_descriptors(descriptors);
    log_start();
    int status = serve(settings, config_path, descriptors);
    log_stop();
    return status;
}
