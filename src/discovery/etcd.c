/* Backends from the keys under a prefix in etcd, through its JSON gateway: log in, read the range, then watch
 * from there. Whatever ends the watch, it all starts again. */
#include <inttypes.h>
#include <openssl/evp.h>

#include "base/buffer.h"
#include "base/memory.h"
#include "base/text.h"
#include "discovery/registry.h"

struct etcd {
    struct source *source;
    struct registry *registry;
    char *token;
    json_t *values; /* By key. Both are in base64, as they come. */
};

static json_t *to_base64(struct slice bytes) {
    unsigned char *text = memory_new(bytes.length / 3 + 2, 4);
    EVP_EncodeBlock(text, (const unsigned char *)bytes.data, (int)bytes.length);
    json_t *string = json_string((const char *)text);
    free(text);
    return string;
}

/* What is not base64 gives no bytes. */
static struct buffer from_base64(struct slice text) {
    struct buffer bytes = {0};
    char *out = buffer_reserve(&bytes, text.length + 1);
    int length = EVP_DecodeBlock((unsigned char *)out, (const unsigned char *)text.data, (int)text.length);
    for (; length > 0 && slice_end(text)[-1] == '='; text.length--)
        length--;
    buffer_commit(&bytes, out + LARGER(length, 0));
    return bytes;
}

/* The prefix is UTF-8, so its last byte is below 0xff and can be raised. */
static json_t *prefix_range(const struct etcd *etcd) {
    const char *prefix = source_options(etcd->source)->prefix;
    char *end = text_copy(prefix);
    end[strlen(end) - 1]++;
    json_t *range =
        json_pack("{s:o, s:o}", "key", to_base64(slice_of(prefix)), "range_end", to_base64(slice_of(end)));
    free(end);
    return range;
}

static void post(struct etcd *etcd, const char *path, struct registry_request request) {
    request.target = text_copy(path);
    /* Or a server that is cut off from its cluster would keep a silent watch open. */
    request.fields[0] = text_copy("Grpc-Metadata-Hasleader: true");
    if (etcd->token) {
        request.fields[1] = text_format("Authorization: %s", etcd->token);
        request.secret = text_copy(etcd->token);
    }
    registry_send(etcd->registry, request);
}

static void store(struct etcd *etcd, const json_t *pair) {
    json_object_set_new(etcd->values, text_of(pair, "key"), json_string(text_of(pair, "value")));
}

static void on_watch_end(void *context) {
    struct etcd *etcd = context;
    registry_cancel(etcd->registry);
    source_restart(etcd->source, REGISTRY_PAUSE_MS);
}

static void on_watch_message(void *context, json_t *message) {
    struct etcd *etcd = context;
    const json_t *result = json_object_get(message, "result");
    if (json_object_get(result, "compact_revision")) {
        on_watch_end(etcd);
        return;
    }
    if (!result || json_is_true(json_object_get(result, "canceled"))) {
        const char *reason =
            result ? text_of(result, "cancel_reason") : text_of(json_object_get(message, "error"), "message");
        registry_fail_quoting(etcd->registry, "the watch was ended", slice_of(reason));
        return;
    }
    const json_t *events = json_object_get(result, "events");
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        const json_t *pair = json_object_get(event, "kv");
        if (text_is(event, "type", "DELETE"))
            json_object_del(etcd->values, text_of(pair, "key"));
        else
            store(etcd, pair);
        source_changed(etcd->source);
    }
}

static void on_range(void *context, json_t *reply) {
    struct etcd *etcd = context;
    const json_t *pairs = json_object_get(reply, "kvs");
    uint64_t revision;
    if (!slice_to_number(slice_of(text_of(json_object_get(reply, "header"), "revision")), &revision) ||
        (pairs && !json_is_array(pairs))) {
        registry_fail(etcd->registry, "the reply is not a range of keys");
        return;
    }
    json_object_clear(etcd->values);
    for (size_t i = 0; i < json_array_size(pairs); i++)
        store(etcd, json_array_get(pairs, i));
    source_changed(etcd->source);

    json_t *range = prefix_range(etcd);
    json_object_set_new(range, "start_revision", json_sprintf("%" PRIu64, revision + 1));
    post(etcd, "/v3/watch",
         (struct registry_request){.body = json_pack("{s:o}", "create_request", range),
                                   .timeout_ms = REGISTRY_WATCH_MS,
                                   .on_message = on_watch_message,
                                   .on_end = on_watch_end});
}

static void read_range(struct etcd *etcd) {
    post(etcd, "/v3/kv/range", (struct registry_request){.body = prefix_range(etcd), .on_reply = on_range});
}

static void on_token(void *context, json_t *reply) {
    struct etcd *etcd = context;
    const char *token = text_of(reply, "token");
    if (!*token || strpbrk(token, "\r\n")) {
        registry_fail(etcd->registry, "the reply holds no token");
        return;
    }
    etcd->token = text_copy(token);
    read_range(etcd);
}

static void etcd_start(void *state) {
    struct etcd *etcd = state;
    const struct discovery_config *options = source_options(etcd->source);
    free(etcd->token);
    etcd->token = NULL;
    if (!options->user) {
        read_range(etcd);
        return;
    }
    char *password = source_read_line(etcd->source, options->password_file);
    if (!password)
        return;
    json_t *login = json_pack("{s:s, s:s}", "name", options->user, "password", password);
    post(etcd, "/v3/auth/authenticate",
         (struct registry_request){.body = login, .secret = password, .on_reply = on_token});
}

static const char *add_value(struct listing *listing, struct slice name, struct slice value) {
    if (!slice_starts_with(value, SLICE("{")))
        return listing_add(listing, name, value, 1);
    json_t *record = record_parse(value);
    const json_t *weight = json_object_get(record, "weight");
    const char *address = text_of(record, "address");
    const char *problem =
        *address ? listing_add(listing, name, slice_of(address), weight ? json_number_value(weight) : 1)
                 : "it must be host:port, or JSON with an \"address\"";
    json_decref(record);
    return problem;
}

static void etcd_list(void *state, struct listing *listing) {
    const struct etcd *etcd = state;
    size_t prefix_length = strlen(source_options(etcd->source)->prefix);
    const char *encoded_key;
    const json_t *encoded_value;
    json_object_foreach(etcd->values, encoded_key, encoded_value) {
        struct buffer key = from_base64(slice_of(encoded_key));
        struct buffer value = from_base64(slice_of(json_string_value(encoded_value)));
        struct slice name = slice_after(buffer_bytes(&key), SMALLER(prefix_length, buffer_length(&key)));
        const char *problem = add_value(listing, name, without_padding(buffer_bytes(&value)));
        if (problem)
            listing_skip(listing, buffer_bytes(&key), problem);
        buffer_clear(&key);
        buffer_clear(&value);
    }
}

static void *etcd_open(struct source *source) {
    struct etcd *etcd = memory_new(1, sizeof *etcd);
    *etcd = (struct etcd){.source = source, .registry = registry_new(source, etcd), .values = json_object()};
    return etcd;
}

static void etcd_close(void *state) {
    struct etcd *etcd = state;
    registry_free(etcd->registry);
    json_decref(etcd->values);
    free(etcd->token);
    free(etcd);
}

const struct source_type etcd_source = {
    .is_watched = true, .open = etcd_open, .start = etcd_start, .list = etcd_list, .close = etcd_close};
