/* The parts of messages that come from what a user wrote. */
#include "config/reader.h"

enum { LONGEST_QUOTE = 80, LONGEST_GUESS = 64 };

static bool continues_character(char byte) {
    return (byte & 0xc0) == 0x80;
}

/* A URL can hold secrets before an "@", and after a "?" or "#". */
static struct slice without_secrets(struct slice text) {
    const char *start = memrchr(text.data, '@', text.length);
    const char *end = text.data;
    while (end < slice_end(text) && *end != '?' && *end != '#')
        end++;
    return slice_between(start ? SMALLER(start, end) : text.data, end);
}

const char *on_one_line(struct reader *reader, struct slice text) {
    char *line = arena_new(&reader->scratch, text.length + 1, sizeof "\\u0000");
    char *out = line;
    for (size_t i = 0; i < text.length; i++) {
        if (has_control_character((struct slice){&text.data[i], 1}))
            out = put_hex(put_slice(out, SLICE("\\u")), (unsigned char)text.data[i], 4);
        else
            *out++ = text.data[i];
    }
    return line;
}

const char *quoted(struct reader *reader, struct slice text) {
    struct slice safe = without_secrets(text);
    struct slice part = slice_first(safe, LONGEST_QUOTE);
    while (part.length < safe.length && continues_character(*slice_end(part)))
        part.length++;
    return arena_format(&reader->scratch, "\"%s%s%s\"", part.data > text.data ? "..." : "",
                        on_one_line(reader, part), slice_end(part) < slice_end(text) ? "..." : "");
}

const char *shown(struct reader *reader, const struct node *node) {
    switch (node->kind) {
    case NODE_TEXT:
        return quoted(reader, node_text(node));
    case NODE_NUMBER:
        return arena_format(&reader->scratch, "%.15g", node->number);
    case NODE_BOOLEAN:
        return node->boolean ? "true" : "false";
    case NODE_DATE:
        return "a date or time";
    case NODE_LIST:
        return "[...]";
    default:
        return "{...}";
    }
}

/* Letters added, dropped, changed or swapped with the next, whatever their case. */
static size_t edit_distance(struct slice a, struct slice b) {
    uint8_t cost[LONGEST_GUESS + 1][LONGEST_GUESS + 1];
    for (size_t i = 0; i <= a.length; i++) {
        for (size_t j = 0; j <= b.length; j++) {
            if (!i || !j) {
                cost[i][j] = (uint8_t)(i + j);
                continue;
            }
            int least = cost[i - 1][j - 1] + (ascii_lower(a.data[i - 1]) != ascii_lower(b.data[j - 1]));
            least = SMALLER(least, SMALLER(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a.data[i - 1] == b.data[j - 2] && a.data[i - 2] == b.data[j - 1])
                least = SMALLER(least, cost[i - 2][j - 2] + 1);
            cost[i][j] = (uint8_t)least;
        }
    }
    return cost[a.length][b.length];
}

void guess_offer(struct guess *guess, const char *name) {
    struct slice offered = slice_of(name);
    size_t longer = LARGER(guess->typed.length, offered.length);
    if (longer > LONGEST_GUESS)
        return;
    size_t distance = edit_distance(guess->typed, offered);
    bool is_near = distance <= LARGER(longer / 3, 1) ||
                   (guess->typed.length >= 4 && slice_starts_with(offered, guess->typed));
    if (is_near && (!guess->best || distance < guess->distance)) {
        guess->best = name;
        guess->distance = distance;
    }
}
