/* Responses that ringway makes itself. */
#pragma once

#include "http/stream.h"

/* Sends a whole response with `fields`, Date and Content-Length. The stream leaves the body out if the
 * request was HEAD. */
void reply_send(struct stream *stream, unsigned status, struct fields fields, struct slice body);

/* Whether a request must not be forwarded, whatever its version of HTTP. If so, sets `failure`. */
bool request_is_refused(const struct head *head, struct failure *failure);

/* Empty for a status that has no well-known phrase. */
struct slice status_phrase(unsigned status);
/* The value of a Date field. Valid until the next call on this thread. */
struct slice current_date(void);
