/* Blanks between a field's name and its colon, which a proxy must remove from a response (RFC 9112, 5.1). */
#pragma once

#include "base/slice.h"

/* Copies the lines of `text` through the first empty one to `out`, without those blanks, and returns how many
 * there were: 0 if it has no empty line. Only if there were any does it set `*copy`. Fields that frame the
 * body keep theirs, so that they are refused. */
size_t copy_without_blanks(struct slice text, char *out, struct slice *copy);
