/* The parts of messages that come from what a user wrote. */
#include "config/reader.h"

enum {
    LONGEST_QUOTE = 80,
    LONGEST_GUESS = 64
};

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

const char *quoted(struct reader *reader, struct slice text) {
    struct slice safe = without_secrets(text);
    struct buffer out = {0};
    size_t i = 0;
    for (; i < safe.length && (i < LONGEST_QUOTE || continues_character(safe.data[i])); i++) {
        struct slice byte = {&safe.data[i], 1};
        if (has_control_character(byte))
            buffer_format(&out, "\\u%04x", (unsigned)safe.data[i]);
        else
            buffer_append(&out, byte);
    }
    const char *quote =
        arena_format(&reader->scratch, "\"%s%.*s%s\"", safe.data > text.data ? "..." : "",
                     SLICE_FORMAT(buffer_bytes(&out)), safe.data + i < slice_end(text) ? "..." : "");
    buffer_clear(&out);
    return quote;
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
