/* The new process's side of an upgrade. successor.h has the old one's. */
#pragma once

#include "server/handover.h"
#include "server/settings.h"

/* Reads the handover, if this process was started as a successor. It forks, so it comes before any thread. */
void takeover_begin(struct faults *faults);
/* NULL unless a takeover is under way. */
const struct handover *takeover_handover(void);
/* Binds the first settings, with the predecessor's listeners if there is one. */
bool takeover_bind(struct settings *settings, struct faults *faults);
/* Ends the takeover, if there is one. The predecessor gets HANDOVER_READY, or why it must serve on. */
void takeover_end(struct slice outcome);
