#include "server/upgrade.h"

#include <errno.h>
#include <signal.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "io/loop.h"
#include "server/handover.h"
#include "server/host.h"
#include "server/publisher.h"
#include "server/reload.h"
#include "tls/ticket_keys.h"

enum { RELOAD_CHECK_MS = 10, START_LIMIT_S = 30, LONGEST_REPORT = 1 * MIB };

static struct {
    enum {
        UPGRADE_NONE,
        UPGRADE_WAITING,  /* For a reload to end. */
        UPGRADE_STARTING, /* The successor has not said how it fared. */
        UPGRADE_DONE,
    } state;
    bool is_stopped;
    const char *config_path;
    void (*on_ready)(void);
    struct list requests;
    sigset_t deferred;
    struct deadline timer;

    /* The process that is spawned forks the successor and exits. */
    uv_process_t process;
    uv_pipe_t channel;
    int open_handles;
    struct buffer report; /* What came through the channel. */
    char *failure;        /* The first sign of one, or NULL. */
} self;

/* As it was given to exec, so that a symbolic link is followed afresh. */
static const char *program_path(void) {
    return (const char *)getauxval(AT_EXECFN); // NOLINT(performance-no-int-to-ptr)
}

/* 0 until the successor has told it. */
static pid_t reported_pid(void) {
    struct slice report = buffer_bytes(&self.report), line = slice_split(&report, '\n');
    uint64_t pid;
    return line.length < buffer_length(&self.report) && slice_to_number(line, &pid) ? (pid_t)pid : 0;
}

static struct slice reported_outcome(void) {
    struct slice report = buffer_bytes(&self.report);
    slice_split(&report, '\n');
    return report;
}

/* ---- The outcome ---- */

static void pass_signals_to(pid_t pid) {
    for (int signal = 1; signal < NSIG; signal++)
        if (sigismember(&self.deferred, signal) == 1)
            kill(pid, signal);
    sigemptyset(&self.deferred);
}

static void note_failure(char *failure) {
    if (self.failure)
        free(failure);
    else
        self.failure = failure;
}

static void fail(void) {
    struct slice faults = self.is_stopped ? SLICE_EMPTY : without_padding(reported_outcome());
    if (faults.length)
        note_failure(text_from_slice(faults));
    note_failure(text_format("%s ended before it was ready; the log may say why", program_path()));
    struct slice lines = slice_of(self.failure), first_line = slice_split(&lines, '\n');
    log_error("the upgrade failed%s: %.*s", self.is_stopped ? "" : ", and this process serves on",
              SLICE_FORMAT(first_line));
    if (!self.is_stopped)
        host_notify("READY=1\nSTATUS=the upgrade failed: %.*s", SLICE_FORMAT(first_line));
    self.state = UPGRADE_NONE;
    answer_change_requests(&self.requests, self.failure);
    free(self.failure);
    self.failure = NULL;
    buffer_clear(&self.report);
    pass_signals_to(getpid());
}

static void succeed(void) {
    self.state = UPGRADE_DONE;
    host_notify("MAINPID=%d\nREADY=1\nSTATUS=", reported_pid());
    pass_signals_to(reported_pid());
    self.on_ready();
}

static void on_handle_closed(uv_handle_t *handle) {
    if (--self.open_handles)
        return;
    deadline_cancel(&self.timer);
    if (!self.failure && reported_pid() && slice_equals(reported_outcome(), SLICE(HANDOVER_READY)))
        succeed();
    else
        fail();
}

static void close_handle(void *handle) {
    if (!uv_is_closing(handle))
        uv_close(handle, on_handle_closed);
}

/* ---- The successor's start ---- */

static void signal_successor(int signal) {
    if (!uv_is_closing((uv_handle_t *)&self.process))
        uv_process_kill(&self.process, signal);
    if (reported_pid())
        kill(reported_pid(), signal);
}

static void on_too_slow(struct deadline *deadline) {
    note_failure(text_format("%s was not ready within %d s, and was killed", program_path(), START_LIMIT_S));
    signal_successor(SIGKILL);
    close_handle(&self.channel);
}

static void on_process_exit(uv_process_t *process, int64_t status, int signal) {
    if (signal)
        note_failure(
            text_format("%s was ended by signal %d (%s)", program_path(), signal, strsignal(signal)));
    else if (status)
        note_failure(
            text_format("%s exited with status %d; the log may say why", program_path(), (int)status));
    close_handle(process);
}

static void lend_room(uv_handle_t *channel, size_t suggested, uv_buf_t *room) {
    *room = uv_buf_init(buffer_reserve(&self.report, BUFSIZ), BUFSIZ);
}

static void on_report(uv_stream_t *channel, ssize_t length, const uv_buf_t *room) {
    if (length > 0)
        buffer_commit(&self.report, room->base + length);
    if (length > 0 && self.is_stopped)
        signal_successor(SIGTERM);
    if (length < 0 || buffer_length(&self.report) > LONGEST_REPORT)
        close_handle(channel);
}

/* The descriptors that the successor starts with, in order. */
struct descriptors {
    uv_stdio_container_t *items;
    int count;
};

/* Returns its number in the successor. */
static int pass(struct descriptors *passed, int fd) {
    passed->items[passed->count] = (uv_stdio_container_t){.flags = UV_INHERIT_FD, .data.fd = fd};
    return passed->count++;
}

static json_t *pass_listeners(struct descriptors *passed, const struct settings *settings) {
    json_t *records = json_array();
    for (size_t i = 0; i <= settings->entrance_count; i++) {
        const struct listener *listener = settings_listener(settings, i);
        if (!listener)
            continue;
        json_t *record =
            listener_record(listener, listener->inherited ? listener->fd : pass(passed, listener->fd));
        json_object_set_new(record, "admin", json_boolean(listener == settings->admin.listener));
        json_array_append_new(records, record);
    }
    return records;
}

static bool write_handover(struct handover *handover, struct descriptors *passed) {
    if (!handover_create(handover))
        return false;
    struct ticket_keys keys;
    ticket_keys_get(&keys);
    json_object_update_new(handover->record,
                           json_pack("{si so so so}", "inherited_count", host_inherited_count(), "listeners",
                                     pass_listeners(passed, publisher_settings()), "ticket_keys",
                                     handover_add_bytes(handover, &keys, sizeof keys), "pools",
                                     publisher_record_pools(handover)));
    explicit_bzero(&keys, sizeof keys);
    pass(passed, fileno(handover->file));
    return handover_seal(handover);
}

/* Returns 0 or an error of libuv's. Either way the process's handle must be closed. */
static int spawn(struct descriptors *passed) {
    size_t count = 0;
    while (environ[count])
        count++;
    char **environment = memory_new(count + 2, sizeof *environment);
    environment[0] = text_format(HANDOVER_VARIABLE "=%d", passed->count);
    memcpy(environment + 1, environ, count * sizeof *environ);
    passed->items[passed->count++] = (uv_stdio_container_t){.flags = UV_CREATE_PIPE | UV_WRITABLE_PIPE,
                                                            .data.stream = (uv_stream_t *)&self.channel};
    const char *arguments[] = {program_invocation_name, "run", self.config_path, NULL};
    int error = uv_spawn(loop_uv(), &self.process,
                         &(uv_process_options_t){.exit_cb = on_process_exit,
                                                 .file = program_path(),
                                                 .args = (char **)arguments,
                                                 .env = environment,
                                                 .stdio = passed->items,
                                                 .stdio_count = passed->count});
    free(environment[0]);
    free(environment);
    return error;
}

static void start_successor(struct descriptors *passed) {
    self.state = UPGRADE_STARTING;
    self.open_handles = 2;
    uv_pipe_init(loop_uv(), &self.channel, false);
    int error = spawn(passed);
    if (error) {
        note_failure(text_format("cannot start %s: %s", program_path(), strerror(-error)));
        close_handle(&self.process);
        close_handle(&self.channel);
        return;
    }
    uv_read_start((uv_stream_t *)&self.channel, lend_room, on_report);
    self.timer.on_expiry = on_too_slow;
    deadline_set(&self.timer, START_LIMIT_S * UINT64_C(1000));
}

static void start_after_reload(struct deadline *deadline) {
    if (reload_is_running()) {
        deadline_set(deadline, RELOAD_CHECK_MS);
        return;
    }
    log_info("upgrading: starting %s", program_path());
    host_notify_reloading();
    int kept = FIRST_INHERITED_FD + host_inherited_count();   /* These keep their numbers. */
    size_t others = publisher_settings()->entrance_count + 3; /* The admin listener, the file, the channel. */
    struct descriptors passed = {memory_new((size_t)kept + others, sizeof *passed.items), 0};
    while (passed.count < kept)
        pass(&passed, passed.count);
    struct handover handover;
    if (write_handover(&handover, &passed)) {
        start_successor(&passed);
    } else {
        note_failure(text_format("cannot write the handover: %s", strerror(errno)));
        fail();
    }
    handover_close(&handover);
    free(passed.items);
}

/* ---- Requests ---- */

void upgrade_open(const char *config_path, void (*on_ready)(void)) {
    self.config_path = config_path;
    self.on_ready = on_ready;
    list_init(&self.requests);
    sigemptyset(&self.deferred);
}

void upgrade_request(struct change_request *request) {
    const char *refusal = upgrade_objection();
    if (!refusal && self.is_stopped)
        refusal = "ringway is shutting down";
    if (!refusal && getpid() == 1)
        refusal = "ringway is process 1, whose exit would end its container; replace the container";
    if (refusal) {
        log_error("cannot upgrade: %s", refusal);
        if (request)
            request->on_done(request, refusal);
        return;
    }
    if (request)
        list_append(&self.requests, &request->link);
    self.state = UPGRADE_WAITING;
    self.timer.on_expiry = start_after_reload;
    deadline_set(&self.timer, 0);
}

bool upgrade_finish(void) {
    if (self.state != UPGRADE_DONE || list_is_empty(&self.requests))
        return false;
    answer_change_requests(&self.requests, NULL);
    return true;
}

bool upgrade_stop(void) {
    bool was_stopped = self.is_stopped;
    self.is_stopped = true;
    if (was_stopped || self.state == UPGRADE_NONE || self.state == UPGRADE_DONE)
        return self.state != UPGRADE_STARTING;
    note_failure(text_copy("ringway is shutting down"));
    if (self.state == UPGRADE_STARTING) {
        signal_successor(SIGTERM);
        return false;
    }
    deadline_cancel(&self.timer);
    fail();
    return true;
}

const char *upgrade_objection(void) {
    return self.state == UPGRADE_NONE   ? NULL
           : self.state == UPGRADE_DONE ? "a new process has taken over; ask that one"
                                        : "an upgrade is under way; ask again in a moment";
}

bool upgrade_defers_signal(int signal) {
    bool defers = self.state == UPGRADE_WAITING || self.state == UPGRADE_STARTING;
    if (defers)
        sigaddset(&self.deferred, signal);
    return defers;
}

int upgrade_successor(void) {
    return self.state == UPGRADE_DONE ? reported_pid() : 0;
}
