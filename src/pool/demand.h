#pragma once

#include "pool/roster.h"

/* What a request asks of a pool. */
struct demand {
    struct slice key;      /* Empty for a keyless request. */
    uint64_t hash;         /* The key's key_hash(), or a random number if there is none. */
    const uint64_t *tried; /* The ids of backends that have failed it. */
    size_t tried_count;
    const struct backend *signed_in; /* Where its client's connection is signed in, or NULL. */
    bool is_safe;                    /* It can be repeated, and be rescued. */
    bool is_preview;                 /* It is only a question, so it cannot be a sample. */
    bool is_rescue; /* It still waits on a frozen backend, so only a sound one is worth asking. */
};
