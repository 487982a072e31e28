#include "discovery/registry.h"

#include <curl/curl.h>

#include "base/buffer.h"
#include "base/memory.h"
#include "discovery/poller.h"
#include "discovery/reason.h"

enum {
    MAX_REPLY_BYTES = 64 * MIB,
    CONNECT_TIMEOUT_MS = 3000,
    KEEPALIVE_SECONDS = 5,
    STATUS_OK = 200,
};

/* A whole reply may take long to parse, so a helper thread does it. */
struct parsing {
    uv_work_t work;
    struct registry *registry; /* NULL once the request has ended. */
    struct buffer text;
    json_t *reply;
};

struct registry {
    struct rotation rotation;
    struct poller poller;
    CURLM *multi;
    void *context;
    char *default_url;
    const char *default_ca;

    struct transfer {
        struct registry_request request;
        char *url;
        CURL *easy;
        struct curl_slist *fields, *route;
        struct buffer received;
        size_t total_bytes;
        size_t scanned; /* So many bytes of `received` hold no line end. */
        struct parsing *parsing;
        char error[CURL_ERROR_SIZE];
    } transfer;
};

void registry_cancel(struct registry *registry) {
    struct transfer *transfer = &registry->transfer;
    if (transfer->easy) {
        curl_multi_remove_handle(registry->multi, transfer->easy);
        curl_easy_cleanup(transfer->easy);
    }
    if (transfer->parsing)
        transfer->parsing->registry = NULL;
    curl_slist_free_all(transfer->fields);
    curl_slist_free_all(transfer->route);
    buffer_clear(&transfer->received);
    free(transfer->url);
    free(transfer->request.target);
    free(transfer->request.secret);
    json_decref(transfer->request.body);
    for (size_t i = 0; i < COUNT_OF(transfer->request.fields); i++)
        free(transfer->request.fields[i]);
    *transfer = (struct transfer){0};
}

void registry_fail(struct registry *registry, const char *why) {
    rotation_fail(&registry->rotation, "%s", why);
    registry_cancel(registry);
}

void registry_fail_quoting(struct registry *registry, const char *why, struct slice words) {
    char reason[REASON_SIZE];
    const char *secret = registry->transfer.request.secret;
    reason_from_reply(reason, words, secret ? slice_of(secret) : SLICE_EMPTY);
    rotation_fail(&registry->rotation, "%s%s%s", why, *reason ? ": " : "", reason);
    registry_cancel(registry);
}

static long status_of(const struct transfer *transfer) {
    long status = 0;
    curl_easy_getinfo(transfer->easy, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static void parse_reply(uv_work_t *work) {
    struct parsing *parsing = CONTAINER_OF(work, struct parsing, work);
    parsing->reply = record_parse(buffer_bytes(&parsing->text));
}

static void on_parsed(uv_work_t *work, int status) {
    struct parsing *parsing = CONTAINER_OF(work, struct parsing, work);
    struct registry *registry = parsing->registry;
    buffer_clear(&parsing->text); /* Here, since the helper thread would keep the block and never use it. */
    if (registry) {
        registry->transfer.parsing = NULL;
        if (parsing->reply)
            registry->transfer.request.on_reply(registry->context, parsing->reply);
        else
            registry_fail(registry, "the reply is not JSON");
    }
    json_decref(parsing->reply);
    free(parsing);
}

static void start_parsing(struct registry *registry) {
    struct parsing *parsing = memory_new(1, sizeof *parsing);
    *parsing = (struct parsing){.registry = registry, .text = buffer_take(&registry->transfer.received)};
    registry->transfer.parsing = parsing;
    uv_queue_work(registry->poller.loop, &parsing->work, parse_reply, on_parsed);
}

static void deliver_messages(struct registry *registry) {
    struct transfer *transfer = &registry->transfer;
    while (transfer->request.on_message && buffer_length(&transfer->received) &&
           status_of(transfer) == STATUS_OK) {
        struct slice bytes = buffer_bytes(&transfer->received);
        const char *end = memchr(bytes.data + transfer->scanned, '\n', bytes.length - transfer->scanned);
        transfer->scanned = end ? 0 : bytes.length;
        if (!end)
            return;
        struct slice line = slice_between(bytes.data, end + 1);
        json_t *message = record_parse(line);
        buffer_consume(&transfer->received, line.length);
        if (message)
            transfer->request.on_message(registry->context, message);
        else
            registry_fail(registry, "a message of the watch is not JSON");
        json_decref(message);
    }
}

static void on_done(struct registry *registry, CURLcode result) {
    struct transfer *transfer = &registry->transfer;
    long status = status_of(transfer);
    if (status && status != STATUS_OK) {
        bool is_denied = status == 401 || status == 403;
        char *why = text_format("HTTP status %ld from %.*s%s", status,
                                (int)strcspn(transfer->request.target, "?"), transfer->request.target,
                                is_denied ? " (check the credentials and their rights)" : "");
        registry_fail_quoting(registry, why, buffer_bytes(&transfer->received));
        free(why);
    } else if (transfer->total_bytes > MAX_REPLY_BYTES) {
        registry_fail(registry, "the reply is larger than 64 MiB");
    } else if (transfer->request.on_end && status &&
               (result == CURLE_OK || result == CURLE_OPERATION_TIMEDOUT)) {
        transfer->request.on_end(registry->context);
    } else if (result != CURLE_OK) {
        registry_fail(registry, transfer->error[0] ? transfer->error : curl_easy_strerror(result));
    } else {
        start_parsing(registry);
    }
}

static void on_ready(struct poller *poller, int fd, bool readable, bool writable) {
    struct registry *registry = CONTAINER_OF(poller, struct registry, poller);
    int count;
    curl_multi_socket_action(registry->multi, fd == POLLER_TIMEOUT ? CURL_SOCKET_TIMEOUT : fd,
                             (readable ? CURL_CSELECT_IN : 0) | (writable ? CURL_CSELECT_OUT : 0), &count);
    deliver_messages(registry);
    const CURLMsg *done = curl_multi_info_read(registry->multi, &count);
    if (done)
        on_done(registry, done->data.result);
}

static int on_socket(CURL *easy, curl_socket_t fd, int wanted, void *context, void *socket_context) {
    struct registry *registry = context;
    poller_set(&registry->poller, fd, wanted == CURL_POLL_IN || wanted == CURL_POLL_INOUT,
               wanted == CURL_POLL_OUT || wanted == CURL_POLL_INOUT);
    return 0;
}

static int on_timer(CURLM *multi, long delay_ms, void *context) {
    struct registry *registry = context;
    clock_forget(); /* libcurl counts from now, and never asks again if it is woken too soon. */
    if (delay_ms < 0)
        deadline_cancel(&registry->poller.timeout);
    else
        deadline_set(&registry->poller.timeout, (uint64_t)delay_ms + 1);
    return 0;
}

static size_t on_bytes(char *bytes, size_t size, size_t count, void *context) {
    struct transfer *transfer = context;
    transfer->total_bytes += count;
    if (transfer->total_bytes > MAX_REPLY_BYTES)
        return 0;
    buffer_append(&transfer->received, (struct slice){bytes, count});
    return count;
}

static void set_tls_options(CURL *easy, const struct tls_config *tls, const char *default_ca) {
    const char *ca = tls->ca ? tls->ca : default_ca;
    if (ca) {
        curl_easy_setopt(easy, CURLOPT_CAINFO, ca);
        curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
        curl_easy_setopt(easy, CURLOPT_CA_CACHE_TIMEOUT, 0L); /* It may be rotated. */
    }
    if (tls->enabled && !tls->verify) {
        curl_easy_setopt(easy, CURLOPT_SSL_VERIFYPEER, 0L);
        curl_easy_setopt(easy, CURLOPT_SSL_VERIFYHOST, 0L);
    }
    curl_easy_setopt(easy, CURLOPT_SSLCERT, tls->cert);
    curl_easy_setopt(easy, CURLOPT_SSLKEY, tls->key);
}

static void set_request_options(struct transfer *transfer) {
    const struct registry_request *request = &transfer->request;
    uint64_t timeout_ms = request->timeout_ms ? request->timeout_ms : REGISTRY_REPLY_TIMEOUT_MS;
    curl_easy_setopt(transfer->easy, CURLOPT_URL, transfer->url);
    curl_easy_setopt(transfer->easy, CURLOPT_TIMEOUT_MS, (long)timeout_ms);
    for (size_t i = 0; i < COUNT_OF(request->fields); i++)
        if (request->fields[i])
            transfer->fields = memory_check(curl_slist_append(transfer->fields, request->fields[i]));
    if (request->body) {
        char *body = memory_check(json_dumps(request->body, JSON_COMPACT));
        curl_easy_setopt(transfer->easy, CURLOPT_COPYPOSTFIELDS, body);
        free(body);
        transfer->fields =
            memory_check(curl_slist_append(transfer->fields, "Content-Type: application/json"));
    }
    curl_easy_setopt(transfer->easy, CURLOPT_HTTPHEADER, transfer->fields);
}

static void on_found(struct rotation *rotation, const struct address *ip_and_port) {
    struct registry *registry = CONTAINER_OF(rotation, struct registry, rotation);
    struct transfer *transfer = &registry->transfer;
    char *route = text_format("::%s", ip_and_port->text);
    transfer->route = memory_check(curl_slist_append(NULL, route));
    free(route);

    CURL *easy = transfer->easy = memory_check(curl_easy_init());
    curl_easy_setopt(easy, CURLOPT_CONNECT_TO, transfer->route);
    curl_easy_setopt(easy, CURLOPT_PROXY, "");
    curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "ringway/" RINGWAY_VERSION);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, (long)CONNECT_TIMEOUT_MS);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPIDLE, (long)KEEPALIVE_SECONDS);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPINTVL, (long)KEEPALIVE_SECONDS);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, transfer->error);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_bytes);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, transfer);
    set_tls_options(easy, &source_options(rotation->source)->tls, registry->default_ca);
    set_request_options(transfer);
    curl_multi_add_handle(registry->multi, easy);
}

static char *url_part(CURLU *url, CURLUPart part) {
    char *text = NULL;
    curl_url_get(url, part, &text, part == CURLUPART_PORT ? CURLU_DEFAULT_PORT : 0);
    return memory_check(text);
}

void registry_send(struct registry *registry, struct registry_request request) {
    registry_cancel(registry);
    registry->transfer.request = request;
    const char *choice = rotation_current(&registry->rotation);
    CURLU *url = memory_check(curl_url());
    if (curl_url_set(url, CURLUPART_URL, choice ? choice : registry->default_url, 0) != CURLUE_OK) {
        curl_url_cleanup(url);
        source_fail(registry->rotation.source, "the address is not a valid URL");
        return;
    }
    char *scheme = url_part(url, CURLUPART_SCHEME);
    char *host = url_part(url, CURLUPART_HOST);
    char *port = url_part(url, CURLUPART_PORT);
    char *path = url_part(url, CURLUPART_PATH);
    const struct tls_config *tls = &source_options(registry->rotation.source)->tls;
    /* The URL says only what to ask for and whose certificate to expect. The rotation says where. */
    registry->transfer.url = text_format("%s://%s:%s%s%s", scheme, tls->server_name ? tls->server_name : host,
                                         port, path[1] ? path : "", request.target);
    char *host_and_port = text_format("%s:%s", host, port);
    rotation_resolve(&registry->rotation, host_and_port);
    free(host_and_port);
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_free(path);
    curl_url_cleanup(url);
}

const char *registry_field(struct registry *registry, const char *name) {
    struct curl_header *field;
    CURLHcode result = curl_easy_header(registry->transfer.easy, name, 0, CURLH_HEADER, -1, &field);
    return result == CURLHE_OK ? field->value : "";
}

char *registry_escape(const char *text) {
    char *escaped = memory_check(curl_easy_escape(NULL, text, 0));
    char *copy = text_copy(escaped);
    curl_free(escaped);
    return copy;
}

bool registry_read_token(struct registry *registry, const char *path, const char *prefix,
                         struct registry_request *request) {
    if (!path)
        return true;
    char *token = source_read_line(registry->rotation.source, path);
    if (!token)
        return false;
    request->fields[0] = text_format("%s%s", prefix, token);
    request->secret = token;
    return true;
}

struct registry *registry_new(struct source *source, void *context) {
    curl_global_init(CURL_GLOBAL_DEFAULT);
    struct registry *registry = memory_new(1, sizeof *registry);
    registry->rotation = (struct rotation){.source = source, .on_found = on_found};
    registry->context = context;
    poller_init(&registry->poller, source->loop, on_ready);
    registry->multi = memory_check(curl_multi_init());
    curl_multi_setopt(registry->multi, CURLMOPT_SOCKETFUNCTION, on_socket);
    curl_multi_setopt(registry->multi, CURLMOPT_SOCKETDATA, registry);
    curl_multi_setopt(registry->multi, CURLMOPT_TIMERFUNCTION, on_timer);
    curl_multi_setopt(registry->multi, CURLMOPT_TIMERDATA, registry);
    return registry;
}

void registry_set_defaults(struct registry *registry, const char *url, const char *ca) {
    registry->default_url = text_copy(url);
    registry->default_ca = ca;
}

void registry_free(struct registry *registry) {
    registry_cancel(registry);
    curl_multi_cleanup(registry->multi);
    poller_close(&registry->poller);
    rotation_close(&registry->rotation);
    free(registry->default_url);
    free(registry);
    curl_global_cleanup();
}
