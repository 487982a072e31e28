#include "http/http1/blanks.h"

#include "http/message.h"

/* Returns the blanks to remove from a line, or an empty slice inside it. */
static struct slice find_blanks(struct slice line) {
    const char *colon = memchr(line.data, ':', line.length);
    struct slice none = slice_first(line, 0);
    struct slice name = colon ? slice_trim(slice_between(line.data, colon)) : none;
    if (!colon || name.data != line.data || !is_token(name))
        return none;
    enum field_kind kind = field_kind_of(name);
    bool is_framing = kind == FIELD_CONTENT_LENGTH || kind == FIELD_TRANSFER_ENCODING;
    return is_framing ? none : slice_between(slice_end(name), colon);
}

size_t copy_without_blanks(struct slice text, char *out, struct slice *copy) {
    char *start = out;
    size_t removed = 0;
    for (const char *end; (end = memchr(text.data, '\n', text.length));) {
        struct slice line = slice_between(text.data, end + 1), blanks = find_blanks(line);
        out = put_slice(out, slice_between(line.data, blanks.data));
        out = put_slice(out, slice_between(slice_end(blanks), slice_end(line)));
        removed += blanks.length;
        text = slice_after(text, line.length);
        if (line.length == 1 || slice_equals(line, SLICE("\r\n"))) {
            *copy = removed ? slice_between(start, out) : *copy;
            return removed;
        }
    }
    return 0;
}
