/* NTLM and Negotiate sign in a connection, not a request: the backend serves all that follows on it as that
 * user. So such a connection is private to the client's connection, and closes with it. */
#pragma once

#include "dial/dial.h"
#include "http/client.h"

/* Whether the value of an Authorization field signs the connection in. */
bool signs_in_connection(struct slice credentials);

/* From now on this client's backend connections are private to it. */
void sign_in_begin(struct client *client);
/* NULL for a client that has never signed in, or that is NULL. */
struct private_connections *sign_in_connections(const struct client *client);
