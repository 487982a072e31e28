#include "head.h"

/* Leaves the value in `line` if the field has that name, which ends in a colon. */
static bool take_field(struct slice *line, struct slice name) {
    if (!slice_equals_nocase(slice_first(*line, name.length), name))
        return false;
    *line = slice_trim(slice_after(*line, name.length));
    return true;
}

size_t head_read(struct head *head, struct slice bytes) {
    *head = (struct head){0};
    for (const char *start = bytes.data, *end;
         (end = memchr(start, '\n', (size_t)(slice_end(bytes) - start))); start = end + 1) {
        if (end - start <= 1)
            return (size_t)(end + 1 - bytes.data);
        struct slice line = slice_between(start, end - 1);
        if (start == bytes.data)
            head->first_line = line;
        else if (take_field(&line, SLICE("content-length:")))
            slice_to_number(line, &head->content_length);
        else if (take_field(&line, SLICE("transfer-encoding:")))
            head->chunked = true;
        else if (take_field(&line, SLICE("x-user-id:")))
            slice_to_number(line, &head->user);
        else if (take_field(&line, SLICE("x-forwarded-for:")))
            head->forwarded = true;
        else if (take_field(&line, SLICE("upgrade:")))
            head->upgrade = true;
    }
    return 0;
}
