#include "proxy/sign_in.h"

#include "proxy/client_notes.h"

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

void sign_in_begin(struct client *client) {
    client_notes(client)->has_signed_in = true;
}

struct private_connections *sign_in_connections(const struct client *client) {
    struct client_notes *notes = client ? client_notes_if_any(client) : NULL;
    return notes && notes->has_signed_in ? &notes->connections : NULL;
}
