/* Key sources, such as "header:X-User-Id" or "host + path:2". */
#include "config/reader.h"

enum argument {
    ARGUMENT_NONE,
    ARGUMENT_TOKEN,
    ARGUMENT_TEXT,
    ARGUMENT_NUMBER,
    ARGUMENT_OPTIONAL_NUMBER,
    ARGUMENT_POINTER,
};

static const struct kind_rule {
    const char *name, *example;
    enum argument argument;
    bool is_always_present;
    bool is_public; /* It holds no secret of a client. */
} kinds[] = {
    [KEY_HEADER] = {"header", "header:X-User-Id", .argument = ARGUMENT_TOKEN},
    [KEY_COOKIE] = {"cookie", "cookie:session", .argument = ARGUMENT_TOKEN},
    [KEY_QUERY] = {"query", "query:user", .argument = ARGUMENT_TEXT},
    [KEY_PATH] = {"path", "path:2", ARGUMENT_OPTIONAL_NUMBER, .is_always_present = true, .is_public = true},
    [KEY_URI] = {"uri", "uri", .is_always_present = true},
    [KEY_SEGMENT] = {"segment", "segment:2", ARGUMENT_NUMBER, .is_public = true},
    [KEY_HOST] = {"host", "host", .is_public = true},
    [KEY_CLIENT_IP] = {"client_ip", "client_ip", .is_always_present = true},
    [KEY_STICKY] = {"sticky", "sticky:route", ARGUMENT_TOKEN, .is_always_present = true},
    [KEY_JSON] = {"json", "json:/messages/0/content:256", .argument = ARGUMENT_POINTER},
    [KEY_TEXT] = {"text", "text:/", ARGUMENT_TEXT, .is_always_present = true, .is_public = true},
};

static bool parse_number(struct slice text, uint32_t *number) {
    uint64_t read;
    if (!slice_to_number(slice_trim(text), &read) || read < 1 || read > INT32_MAX)
        return false;
    *number = (uint32_t)read;
    return true;
}

/* RFC 6901, and then an optional ":N". */
static bool parse_pointer(struct key_part *part) {
    struct slice *pointer = &part->name;
    const char *colon = memrchr(pointer->data, ':', pointer->length);
    struct slice length = colon ? slice_trim(slice_between(colon + 1, slice_end(*pointer))) : SLICE_EMPTY;
    if (length.length && strspn(length.data, "0123456789") >= length.length) {
        if (!parse_number(length, &part->number))
            return false;
        *pointer = slice_trim(slice_between(pointer->data, colon));
    }
    for (const char *at = pointer->data; at < slice_end(*pointer); at++)
        if (*at == '~' && at[1] != '0' && at[1] != '1')
            return false;
    return slice_starts_with(*pointer, SLICE("/"));
}

/* Returns NULL, or what the source takes. */
static const char *parse_argument(struct key_part *part, bool has_colon) {
    struct slice argument = part->name;
    switch (kinds[part->kind].argument) {
    case ARGUMENT_NONE:
        return has_colon ? "nothing after it" : NULL;
    case ARGUMENT_TOKEN:
        return is_token(argument) ? NULL : "one name, of letters, digits, '-' and '_'";
    case ARGUMENT_TEXT:
        return argument.length ? NULL : "text after a colon";
    case ARGUMENT_POINTER:
        return parse_pointer(part) ? NULL : "a JSON pointer and an optional length from 1";
    default:
        part->name.length = 0;
        if (!has_colon && kinds[part->kind].argument == ARGUMENT_OPTIONAL_NUMBER)
            return NULL;
        return parse_number(argument, &part->number) ? NULL : "a number from 1";
    }
}

static const char *unknown_source(struct reader *reader, struct slice name) {
    struct guess guess = {.typed = name};
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        guess_offer(&guess, kinds[i].name);
    if (guess.best)
        return arena_format(&reader->scratch, "%s is no key source; did you mean \"%s\"?",
                            quoted(reader, name), guess.best);
    return arena_format(&reader->scratch,
                        "%s is no key source; write header:NAME, cookie:NAME, query:NAME, path, path:N, "
                        "segment:N, uri, host, client_ip, sticky:NAME, json:/POINTER or text:LITERAL",
                        quoted(reader, name));
}

static const char *parse_part(struct reader *reader, struct slice text, struct key_part *part) {
    bool has_colon = memchr(text.data, ':', text.length);
    struct slice name = slice_trim(slice_split(&text, ':'));
    for (unsigned kind = 0; kind < COUNT_OF(kinds); kind++) {
        if (!slice_equals_nocase(name, slice_of(kinds[kind].name)))
            continue;
        *part = (struct key_part){.kind = kind, .name = slice_trim(text)};
        const char *wanted = parse_argument(part, has_colon);
        if (wanted)
            return arena_format(&reader->scratch, "%s takes %s, as in \"%s\"", kinds[kind].name, wanted,
                                kinds[kind].example);
        if (kind == KEY_HEADER)
            part->name = keep_in_lower_case(reader, part->name);
        return NULL;
    }
    return unknown_source(reader, name);
}

const char *read_key(const struct value *value) {
    struct slice rest = value->text;
    struct key_source key = {.parts.count = 1};
    for (size_t i = 0; i < rest.length; i++)
        key.parts.count += rest.data[i] == '+';
    key.parts.items = arena_new(&value->reader->kept, key.parts.count, sizeof(struct key_part));

    for (size_t i = 0; i < key.parts.count; i++) {
        struct slice text = slice_trim(slice_split(&rest, '+'));
        if (!text.length)
            return "a + needs a source on each side, as in \"host + path\"";
        const char *problem = parse_part(value->reader, text, &key.parts.items[i]);
        if (problem)
            return problem;
    }
    *(struct key_source *)value->target = key;
    return NULL;
}

static bool is_always_present(const struct key_source *key) {
    for (size_t i = 0; i < key->parts.count; i++) {
        const struct key_part *part = &key->parts.items[i];
        if (!kinds[part->kind].is_always_present || part->number)
            return false;
    }
    return key->parts.count > 0;
}

void check_key_order(struct reader *reader, const struct node *list, const struct pool_config *pool) {
    for (size_t i = 1; i < pool->keys.count; i++)
        if (is_always_present(&pool->keys.items[i - 1]))
            WARN(reader, node_item(list, i)->place,
                 "the key %s is never used, since every request has %s; put that last, or join them with +",
                 shown(reader, node_item(list, i)), shown(reader, node_item(list, i - 1)));
}

bool config_shows_keys(const struct pool_config *pool) {
    bool all_public = true;
    for (size_t i = 0; i < pool->keys.count; i++)
        for (size_t j = 0; j < pool->keys.items[i].parts.count; j++)
            all_public &= kinds[pool->keys.items[i].parts.items[j].kind].is_public;
    return all_public || pool->show_keys;
}

bool config_pins_sessions(const struct pool_config *pool) {
    for (size_t i = 0; i < pool->keys.count; i++)
        if (key_source_pins(&pool->keys.items[i]))
            return true;
    return false;
}

bool key_source_reads_body(const struct key_source *source) {
    for (size_t i = 0; i < source->parts.count; i++)
        if (source->parts.items[i].kind == KEY_JSON)
            return true;
    return false;
}

size_t config_body_sources(const struct pool_config *pool) {
    size_t count = 0;
    for (size_t i = 0; i < pool->keys.count; i++)
        count += key_source_reads_body(&pool->keys.items[i]);
    return count;
}

const char *config_placement_note(const struct pool_config *pool) {
    if (pool->algorithm != ALGORITHM_PREFIX)
        return NULL;
    return "with algorithm = \"prefix\" a prompt goes by what each backend has been sent and has yet to "
           "compute, "
           "which no key or config shows; owners, shares and moves hold only for keys that are not from the "
           "body";
}
