/* Text as people, editors and shells write it. */
#pragma once

#include "base/slice.h"

bool is_utf8(struct slice bytes);
bool has_control_character(struct slice text);
struct slice without_byte_order_mark(struct slice text);
/* Without the blanks, line ends and byte order mark around a value. */
struct slice without_padding(struct slice text);
/* A copy that is followed by a NUL. Release it with free(). */
char *text_from_slice(struct slice text);
