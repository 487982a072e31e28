#include "proxy/sign_in.h"

struct sign_in {
    struct client_attachment attachment;
    struct private_connections connections;
};

/* Some servers need no blank after the scheme, so its first letters decide. "Nego" covers Nego2 too. */
bool signs_in_connection(struct slice credentials) {
    static const char *const schemes[] = {"NTLM", "Nego", "Kerberos", "PKU2U"};
    for (size_t i = 0; i < COUNT_OF(schemes); i++) {
        struct slice scheme = slice_of(schemes[i]);
        if (slice_equals_nocase(slice_first(slice_trim(credentials), scheme.length), scheme))
            return true;
    }
    return false;
}

static void release(struct client_attachment *attachment) {
    struct sign_in *sign_in = CONTAINER_OF(attachment, struct sign_in, attachment);
    private_connections_close(&sign_in->connections);
    free(sign_in);
}

void sign_in_begin(struct client *client) {
    if (client->attachment)
        return;
    struct sign_in *sign_in = memory_new(1, sizeof *sign_in);
    sign_in->attachment.release = release;
    list_init(&sign_in->connections.list);
    client->attachment = &sign_in->attachment;
}

struct private_connections *sign_in_connections(const struct client *client) {
    return client && client->attachment
               ? &CONTAINER_OF(client->attachment, struct sign_in, attachment)->connections
               : NULL;
}
