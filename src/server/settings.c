#include "server/settings.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "server/server.h"

enum {
    TOKEN_MAX = 4 * KIB
};

static char *load_token(const struct config *config, struct faults *faults) {
    const char *path = config->admin.token_file;
    char text[TOKEN_MAX];
    FILE *file = fopen(path, "re");
    struct slice token = {text, file ? fread(text, 1, sizeof text, file) : 0};
    const char *problem = !file || ferror(file)         ? strerror(errno)
                          : token.length == sizeof text ? "it is over 4 KiB"
                                                        : NULL;
    if (file)
        fclose(file);

    if (slice_starts_with(token, SLICE("\xef\xbb\xbf")))
        token = slice_after(token, 3);
    while (token.length && strchr("\r\n \t", slice_end(token)[-1]))
        token.length--;
    token = slice_trim(token);
    for (size_t i = 0; i < token.length && !problem; i++)
        if (token.data[i] <= ' ' || token.data[i] > '~')
            problem = "it has more than one word, or a character that is not ASCII";
    if (problem || !token.length) {
        faults_add(faults, config->path, config->admin.token_place,
                   "cannot use the token file %s: %s; name a file that holds the token alone", path,
                   problem ? problem : "it is empty");
        return NULL;
    }
    return text_format("%.*s", SLICE_FORMAT(token));
}

static struct settings *load_files(const struct config *config, struct faults *faults) {
    struct settings *settings = memory_new(1, sizeof *settings);
    settings->config = config;
    settings->access_log_fd = -1;
    settings->entrances = memory_new(config->listeners.count + 1, sizeof *settings->entrances);
    settings->pool_tls = memory_new(config->pools.count, sizeof(struct tls_context *));
    for (size_t i = 0; i < config->listeners.count; i++) {
        const struct listener_config *listener = &config->listeners.items[i];
        settings->entrances[i].proxy_protocol = listener->proxy_protocol;
        if (listener->certificates.count)
            settings->entrances[i].tls = tls_context_for_listener(listener, config->path, faults);
    }
    for (size_t i = 0; i < config->pools.count; i++) {
        const struct pool_config *pool = &config->pools.items[i];
        if (pool->tls.enabled)
            settings->pool_tls[i] = tls_context_for_backends(&pool->tls, config->path, faults);
        /* The discovery source loads its own, but later, when a fault could no longer stop a reload. */
        if (pool->discovery.tls.enabled)
            tls_context_release(tls_context_for_backends(&pool->discovery.tls, config->path, faults));
    }
    if (config->admin.enabled && config->admin.token_file)
        settings->token = load_token(config, faults);
    return settings;
}

void server_check(const struct config *config, struct faults *faults) {
    settings_free(load_files(config, faults));
}

int open_access_log(const struct config *config) {
    if (strcmp(config->access_log, "stdout") == 0)
        return dup(STDOUT_FILENO);
    return open(config->access_log, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0640);
}

struct settings *settings_load(const char *path, struct faults *faults) {
    struct config *config = config_load(path, faults);
    if (!config)
        return NULL;
    struct settings *settings = load_files(config, faults);
    settings->routing = routing_new(config);
    if (!faults->errors && config->access_log && (settings->access_log_fd = open_access_log(config)) < 0)
        faults_add(faults, config->path, config->access_log_place, "cannot open the access log %s: %s",
                   config->access_log, strerror(errno));
    if (faults->errors) {
        settings_free(settings);
        return NULL;
    }
    return settings;
}

static struct listener *get_listener(const struct address *address, const struct settings *current) {
    const struct listener *outgoing = NULL;
    for (size_t i = 0; current && i <= current->config->listeners.count; i++) {
        struct listener *listener = current->entrances[i].listener;
        if (listener && listener_has_address(listener, address))
            return listener_hold(listener);
        if (listener && address->port && listener->address.port == address->port)
            outgoing = listener;
    }
    return listener_open(address, outgoing);
}

static const char *advice_for(int error) {
    switch (error) {
    case EADDRINUSE:
        return "; stop the program that listens there, or choose another address";
    case EACCES:
        return "; a port below 1024 needs root or CAP_NET_BIND_SERVICE, and a socket file a writable folder";
    case EADDRNOTAVAIL:
        return "; choose an address that this machine has";
    default:
        return "";
    }
}

bool settings_bind(struct settings *settings, const struct settings *current, struct faults *faults) {
    const struct config *config = settings->config;
    for (size_t i = 0; i < config->listeners.count + config->admin.enabled; i++) {
        bool is_admin = i == config->listeners.count;
        const struct address *address =
            is_admin ? &config->admin.listen : &config->listeners.items[i].address;
        settings->entrances[i].listener = get_listener(address, current);
        if (!settings->entrances[i].listener)
            faults_add(faults, config->path,
                       is_admin ? config->admin.listen_place : config->listeners.items[i].place,
                       "cannot listen on %s%s: %s%s", address->text, is_admin ? " (admin.listen)" : "",
                       strerror(errno), advice_for(errno));
    }
    return !faults->errors;
}

void settings_unbind(struct settings *settings) {
    for (size_t i = 0; i < settings->config->listeners.count; i++) {
        listener_release(settings->entrances[i].listener);
        settings->entrances[i].listener = NULL;
    }
}

void settings_free(struct settings *settings) {
    if (!settings)
        return;
    for (size_t i = 0; i <= settings->config->listeners.count; i++) {
        listener_release(settings->entrances[i].listener);
        tls_context_release(settings->entrances[i].tls);
    }
    for (size_t i = 0; i < settings->config->pools.count; i++)
        tls_context_release(settings->pool_tls[i]);
    if (settings->access_log_fd >= 0)
        close(settings->access_log_fd);
    if (settings->routing)
        routing_release(settings->routing);
    free(settings->entrances);
    free(settings->pool_tls);
    free(settings->token);
    free(settings);
}
