/* A registry's own words for why it refused a request, made fit for the log and the status page. */
#pragma once

#include "base/slice.h"

enum { REASON_SIZE = 200 };

/* Writes one short line of printable ASCII, from a JSON error or from plain text. It is empty for a web page,
 * and if it would quote any part of `secret`. */
void reason_from_reply(char reason[REASON_SIZE], struct slice reply, struct slice secret);
