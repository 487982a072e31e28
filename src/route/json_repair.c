#include "route/json_repair.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>

#include "base/memory.h"
#include "base/slice.h"

enum { ESCAPE_LENGTH = sizeof "\\ud83d" - 1, NUMBER_MAX = 400, SAFE_DIGITS = 18 };

enum half { NO_HALF, HIGH_HALF, LOW_HALF };

static enum half surrogate_at(struct slice text) {
    if (text.length < ESCAPE_LENGTH || !slice_starts_with(text, SLICE("\\u")) ||
        ascii_lower(text.data[2]) != 'd' || !isxdigit((unsigned char)text.data[3]) ||
        !isxdigit((unsigned char)text.data[4]) || !isxdigit((unsigned char)text.data[5]))
        return NO_HALF;
    char digit = ascii_lower(text.data[3]);
    return digit < '8' ? NO_HALF : digit < 'c' ? HIGH_HALF : LOW_HALF;
}

/* Each of these takes one token off `rest`, and returns the end of what it wrote. */

static char *put_string(char *out, struct slice *rest) {
    *out++ = '"';
    *rest = slice_after(*rest, 1);
    for (bool ended = false; rest->length && !ended;) {
        enum half half = rest->data[0] == '\\' ? surrogate_at(*rest) : NO_HALF;
        bool is_pair = half == HIGH_HALF && surrogate_at(slice_after(*rest, ESCAPE_LENGTH)) == LOW_HALF;
        size_t length = is_pair ? 2 * ESCAPE_LENGTH : half ? ESCAPE_LENGTH : rest->data[0] == '\\' ? 2 : 1;
        struct slice piece = slice_first(*rest, length);
        if (length == 1)
            ended = (*out++ = piece.data[0]) == '"';
        else
            out = put_slice(out, half && !is_pair ? SLICE("\\ufffd") : piece);
        *rest = slice_after(*rest, piece.length);
    }
    return out;
}

static bool is_word_character(char c) {
    return isalnum((unsigned char)c) || c == '-' || c == '+' || c == '.';
}

static char *put_word(char *out, struct slice *rest) {
    size_t length = 0, digits = 0;
    for (; length < rest->length && is_word_character(rest->data[length]); length++)
        digits += isdigit((unsigned char)rest->data[length]) != 0;
    struct slice word = slice_first(*rest, length);
    *rest = slice_after(*rest, length);
    bool is_integer = digits == length - (word.data[0] == '-');
    if (is_integer && digits <= SAFE_DIGITS)
        return put_slice(out, word);

    char text[NUMBER_MAX], *end;
    slice_to_text(text, sizeof text, word);
    errno = 0;
    if (is_integer && (strtoll(text, &end, 10), errno == ERANGE))
        return put_slice(put_slice(put_slice(out, SLICE("\"")), word), SLICE("\""));
    bool is_finite = isfinite(strtod(text, &end)) || *end;
    return put_slice(out, is_finite ? word : SLICE("null"));
}

char *json_repair(const char *text, size_t length, size_t *repaired_length) {
    char *copy = memory_resize(NULL, length + length / 3 + 1, 1), *out = copy; /* "NaN" grows most. */
    for (struct slice rest = {text, length}; rest.length;) {
        if (rest.data[0] == '"') {
            out = put_string(out, &rest);
        } else if (is_word_character(rest.data[0])) {
            out = put_word(out, &rest);
        } else {
            *out++ = rest.data[0];
            rest = slice_after(rest, 1);
        }
    }
    *repaired_length = (size_t)(out - copy);
    if (!slice_equals(slice_between(copy, out), (struct slice){text, length}))
        return copy;
    free(copy);
    return NULL;
}
