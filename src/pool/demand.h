#pragma once

#include "pool/roster.h"

enum demand_kind {
    DEMAND_PLAIN,
    DEMAND_SESSION,     /* Its key is a sticky cookie, which may pin a backend. */
    DEMAND_NEW_SESSION, /* It will be given such a cookie. */
    DEMAND_BROADCAST,   /* It goes to its first choice, however busy that is. */
};

/* How long a request will wait for a place. */
enum patience {
    PATIENCE_NONE,
    PATIENCE_QUEUE, /* In the queue, if the pool has one. */
    PATIENCE_OWNER, /* Also briefly for its owner, where it could spill. */
};

/* What a request asks of a pool. */
struct demand {
    enum demand_kind kind;
    enum patience patience;
    struct slice key;            /* Empty for a keyless request. */
    uint64_t hash;               /* The key's key_hash(), or a random number if there is none. */
    const struct prompt *prompt; /* If set, this places it, and not its key. */
    const uint64_t *tried;       /* The ids of backends that have failed it. */
    size_t tried_count;
    struct backend *signed_in; /* Where its client's connection is signed in, or NULL. */
    bool is_safe;              /* It can be repeated, and be rescued. */
    bool is_preview;           /* It is only a question, so it cannot be a sample. */
    bool has_turn;             /* It has waited, and no request that still waits is ahead of it. */
};
