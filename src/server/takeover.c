#include "server/takeover.h"

#include <errno.h>
#include <unistd.h>

#include "base/json.h"
#include "server/host.h"
#include "tls/ticket_keys.h"

static struct {
    int channel; /* 0 unless a takeover is under way. */
    struct handover handover;
} self;

/* systemd sees a process end only if it is that process's parent. It adopts an orphan at once, whereas a
 * child of the predecessor could crash unnoticed for as long as that one finishes its requests. */
static bool become_orphan(void) {
    pid_t child = fork();
    if (child > 0)
        _exit(EXIT_SUCCESS);
    return child == 0;
}

void takeover_begin(struct faults *faults) {
    self.channel = host_take_descriptor(HANDOVER_VARIABLE);
    if (!self.channel)
        return;
    closefrom(self.channel + 1);
    bool is_orphan = become_orphan();
    const char *problem = is_orphan ? "the handover cannot be read" : strerror(errno);
    dprintf(self.channel, "%d\n", getpid());
    if (!is_orphan || !handover_open(&self.handover, self.channel - 1)) {
        faults_add(faults, "ringway", (struct config_place){0}, "cannot take over: %s", problem);
        return;
    }
    const json_t *record = self.handover.record;
    host_set_inherited_count((int)count_at(record, "inherited_count"));
    struct ticket_keys keys;
    if (handover_read_bytes(&self.handover, json_object_get(record, "ticket_keys"), &keys, sizeof keys))
        ticket_keys_set(&keys);
    explicit_bzero(&keys, sizeof keys);
}

const struct handover *takeover_handover(void) {
    return self.channel ? &self.handover : NULL;
}

/* The listeners are treated as in a reload, with the predecessor's in the part of the current ones. */
bool takeover_bind(struct settings *settings, struct faults *faults) {
    const json_t *record = self.handover.record, *listeners = json_object_get(record, "listeners");
    struct settings previous = {.entrances = memory_new(json_array_size(listeners), sizeof(struct entrance))};
    for (size_t i = 0; i < json_array_size(listeners); i++) {
        const json_t *each = json_array_get(listeners, i);
        struct entrance *entrance =
            flag_at(each, "admin") ? &previous.admin : &previous.entrances[previous.entrance_count++];
        entrance->listener = listener_from_record(each);
    }
    bool is_bound = settings_bind(settings, &previous, faults);
    settings_unbind(&previous);
    free(previous.entrances);
    return is_bound;
}

void takeover_end(struct slice outcome) {
    if (!self.channel)
        return;
    dprintf(self.channel, "%.*s", SLICE_FORMAT(outcome));
    close(self.channel);
    self.channel = 0;
    handover_close(&self.handover);
}
