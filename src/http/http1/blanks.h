/* Blanks between a field's name and its colon, which a proxy must remove from a response (RFC 9112, 5.1). */
#pragma once

#include "base/slice.h"

/* Copies `text` to `out` through its first empty line, without those blanks. Returns how many were removed,
 * and sets `*copy` if any were. Returns 0 if there is no empty line. Content-Length and Transfer-Encoding
 * keep their blanks, so that they are still refused. */
size_t copy_without_blanks(struct slice text, char *out, struct slice *copy);
