#include "server/upgrade.h"

#include <signal.h>
#include <unistd.h>

#include "base/log.h"
#include "server/host.h"
#include "server/reload.h"
#include "server/successor.h"

enum { RELOAD_CHECK_MS = 10 };

static const char SHUTTING_DOWN[] = "ringway is shutting down";

static struct {
    enum {
        UPGRADE_NONE,
        UPGRADE_WAITING,  /* For a reload to end. */
        UPGRADE_STARTING, /* The successor has not said how it fared. */
        UPGRADE_DONE,
    } state;
    bool is_stopped;
    pid_t successor;
    const char *config_path;
    void (*on_ready)(void);
    struct list requests;
    sigset_t deferred;
    struct deadline next_try;
} self;

/* ---- The outcome ---- */

static void pass_signals_to(pid_t pid) {
    for (int signal = 1; signal < NSIG; signal++)
        if (sigismember(&self.deferred, signal) == 1)
            kill(pid, signal);
    sigemptyset(&self.deferred);
}

static void fail(const char *failure) {
    struct slice lines = slice_of(failure), first_line = slice_split(&lines, '\n');
    log_error("the upgrade failed%s: %.*s", self.is_stopped ? "" : ", and this process serves on",
              SLICE_FORMAT(first_line));
    if (!self.is_stopped)
        host_notify("READY=1\nSTATUS=the upgrade failed: %.*s", SLICE_FORMAT(first_line));
    self.state = UPGRADE_NONE;
    answer_change_requests(&self.requests, failure);
    pass_signals_to(getpid());
}

static void on_outcome(pid_t successor, const char *failure) {
    if (failure) {
        fail(failure);
        return;
    }
    self.state = UPGRADE_DONE;
    self.successor = successor;
    host_notify("MAINPID=%d\nREADY=1\nSTATUS=", successor);
    pass_signals_to(successor);
    self.on_ready();
}

/* ---- Requests ---- */

static void start_after_reload(struct deadline *deadline) {
    if (reload_is_running()) {
        deadline_set(deadline, RELOAD_CHECK_MS);
        return;
    }
    self.state = UPGRADE_STARTING;
    host_notify_reloading();
    successor_start(self.config_path, on_outcome);
}

void upgrade_open(const char *config_path, void (*on_ready)(void)) {
    self.config_path = config_path;
    self.on_ready = on_ready;
    self.next_try.on_expiry = start_after_reload;
    list_init(&self.requests);
    sigemptyset(&self.deferred);
}

void upgrade_request(struct change_request *request) {
    const char *refusal = upgrade_objection();
    if (!refusal && self.is_stopped)
        refusal = SHUTTING_DOWN;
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
    deadline_set(&self.next_try, 0);
}

void upgrade_finish(void) {
    answer_change_requests(&self.requests, NULL);
}

bool upgrade_stop(void) {
    self.is_stopped = true;
    deadline_cancel(&self.next_try);
    if (self.state == UPGRADE_WAITING)
        fail(SHUTTING_DOWN);
    if (self.state == UPGRADE_STARTING)
        successor_dismiss(SHUTTING_DOWN, SIGTERM);
    return self.state != UPGRADE_STARTING;
}

void upgrade_abort(void) {
    if (self.state == UPGRADE_STARTING)
        successor_dismiss(SHUTTING_DOWN, SIGKILL);
}

/* ---- Meanwhile ---- */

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
    return self.successor;
}
