#include "config/path.h"

#include <ctype.h>

static bool is_ordinary(struct slice path) {
    for (size_t i = 1; i < path.length; i++)
        if (path.data[i] == '%' || (path.data[i] == '.' && path.data[i - 1] == '/'))
            return false;
    return true;
}

/* Browsers escape non-ASCII text and other clients send it raw, so both must come to one spelling. */
static bool needs_no_escape(int byte) {
    return byte > 0x7f || isalnum(byte) || byte == '-' || byte == '.' || byte == '_' || byte == '~';
}

static char *put_segment(char *out, struct slice segment) {
    for (const char *in = segment.data; in < slice_end(segment); in++) {
        int byte = percent_escape(slice_between(in, slice_end(segment)));
        if (byte < 0) {
            *out++ = *in;
            continue;
        }
        if (needs_no_escape(byte)) {
            *out++ = (char)byte;
        } else {
            *out++ = '%';
            *out++ = (char)toupper(in[1]);
            *out++ = (char)toupper(in[2]);
        }
        in += 2;
    }
    return out;
}

char *put_normal_path(char *out, struct slice path) {
    if (is_ordinary(path) || path.data[0] != '/')
        return put_slice(out, path);

    char *root = out;
    *out++ = '/';
    for (struct slice rest = slice_after(path, 1); rest.length;) {
        struct slice segment = slice_split(&rest, '/');
        char *end = put_segment(out, segment);
        struct slice written = slice_between(out, end);
        if (slice_equals(written, SLICE(".."))) {
            if (out > root + 1)
                out = (char *)memrchr(root, '/', (size_t)(out - 1 - root)) + 1;
        } else if (!slice_equals(written, SLICE("."))) {
            out = slice_end(segment) < slice_end(path) ? put_slice(end, SLICE("/")) : end;
        }
    }
    return out;
}
