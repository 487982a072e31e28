/* What comes before the first request: a PROXY header, a TLS handshake, and the choice of HTTP version.
 * Until TLS starts, the client's state is its TLS context, if it has one. */
#include <errno.h>

#include "base/log.h"
#include "http/client.h"
#include "http/proxy_protocol.h"
#include "io/tls.h"

static void leave_greeting(struct client *client) {
    tls_context_release(client->state);
    client->state = NULL;
}

static size_t read_proxy_header(struct client *client, struct slice input) {
    size_t used = 0;
    const char *fault = proxy_protocol_parse(input, &client->ip, &used);
    if (fault) {
        log_warning("client: closed a connection to a proxy_protocol listener: %s", fault);
        sock_close(client->sock);
    }
    client->expects_proxy_header = used == 0;
    return used;
}

static void start_tls(struct client *client, char first_byte) {
    bool is_method = first_byte >= 'A' && first_byte <= 'Z';
    if (!is_method)
        sock_start_tls(client->sock, tls_accept(client->state));
    leave_greeting(client);
    if (is_method)
        http1_refuse(client,
                     &(struct failure){CAUSE_MALFORMED, "plain HTTP was sent to a TLS port", .status = 400});
}

static size_t on_read(void *owner, struct slice input) {
    struct client *client = owner;
    struct slice http2_preface = SLICE("PRI * HTTP/2.0\r\n");
    if (client->expects_proxy_header)
        return read_proxy_header(client, input);
    if (client->state)
        start_tls(client, input.data[0]);
    else if (slice_starts_with(input, http2_preface) ||
             (sock_tls(client->sock) && tls_agreed_on_http2(sock_tls(client->sock))))
        http2_serve(client);
    else if (!slice_starts_with(http2_preface, input))
        http1_serve(client);
    return 0;
}

static void on_end(void *owner, int error) {
    struct client *client = owner;
    if (error == EPROTO)
        log_warning("client: the TLS handshake failed: %s", sock_error_text(client->sock, error));
    leave_greeting(client);
    client_dismiss(client, false); /* An alert may be queued. */
}

static void on_sent(void *owner) {
}

static void on_closed(void *owner) {
    leave_greeting(owner);
    client_free(owner);
}

static void on_deadline(struct client *client) {
    if (sock_tls(client->sock) || sock_holds_input(client->sock))
        log_warning("client: closed a connection that sent no request within the request_head timeout");
    sock_close(client->sock);
}

static void drain(struct client *client) {
    client_await_request(client);
}

const struct client_protocol greeting_protocol = {
    .events = {.on_read = on_read, .on_end = on_end, .on_sent = on_sent, .on_closed = on_closed},
    .on_deadline = on_deadline,
    .drain = drain,
};
