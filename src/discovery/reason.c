#include "discovery/reason.h"

#include "base/macros.h"
#include "base/text.h"
#include "discovery/record.h"

enum {
    LONGEST_REPLY = 64 * KIB,
    TELLING_LENGTH = 8, /* A server may quote a secret cut short, or with escapes in it. */
};

static bool quotes(struct slice text, struct slice secret) {
    size_t length = SMALLER(secret.length, TELLING_LENGTH);
    for (size_t at = 0; length && at + length <= secret.length; at++)
        if (memmem(text.data, text.length, secret.data + at, length))
            return true;
    return false;
}

static void put_line(char reason[REASON_SIZE], struct slice text) {
    struct slice kept = slice_first(text, REASON_SIZE - sizeof "...");
    char *out = reason;
    for (size_t i = 0; i < kept.length; i++) {
        uint8_t byte = (uint8_t)kept.data[i];
        *out++ = (char)(byte < ' ' ? ' ' : byte > '~' ? '?' : byte);
    }
    *put_slice(out, kept.length < text.length ? SLICE("...") : SLICE_EMPTY) = '\0';
}

/* etcd puts the error of a stream one level down. */
static const char *message_of(const json_t *error) {
    const char *message = text_of(error, "message");
    if (!*message)
        message = text_of(error, "error");
    return *message ? message : text_of(json_object_get(error, "error"), "message");
}

void reason_from_reply(char reason[REASON_SIZE], struct slice reply, struct slice secret) {
    struct slice text = without_padding(slice_first(reply, LONGEST_REPLY));
    bool is_json = slice_starts_with(text, SLICE("{"));
    json_t *error = is_json ? record_parse(text) : NULL;
    if (is_json || slice_starts_with(text, SLICE("<")))
        text = without_padding(slice_of(message_of(error)));
    put_line(reason, quotes(slice_first(text, REASON_SIZE + TELLING_LENGTH), secret) ? SLICE_EMPTY : text);
    json_decref(error);
}
