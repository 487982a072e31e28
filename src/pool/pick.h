/* Chooses the backend for a request. It does no I/O and changes nothing that other threads see. */
#pragma once

#include "pool/demand.h"
#include "pool/pool.h"

/* How a backend came to be chosen. */
struct pick_notes {
    bool spilled;      /* An earlier choice was in service, but too busy. */
    bool spread;       /* It spilled because its key is hot, and so gives way. */
    bool last_resort;  /* None was healthy. */
    bool is_sample;    /* It uses up one of the backend's samples. */
    bool is_pinned;    /* Its cookie names this backend. */
    bool lost_session; /* Its cookie names one that is out, and should now name this one. */
};

struct pick {
    const struct roster_entry *entry; /* NULL if none can take it now. */
    uint32_t limit;                   /* The count in flight below which the backend takes it. */
    struct pick_notes notes;
    const char *refusal; /* Why there is no entry. */
    bool is_full;        /* It is only for lack of room. */
    /* With an entry, the owner that the request would rather wait for. Without, the one backend that could
     * serve it. Or NULL. */
    const struct roster_entry *awaited;
    bool saw_load; /* Its first choice was at the floor or above. */
};

struct pick pick_backend(struct pool *pool, const struct roster *roster, const struct demand *demand);

/* The count in flight at which the backend's keys spill now, or UINT32_MAX. */
uint32_t pick_capacity(struct pool *pool, const struct roster *roster, const struct roster_entry *entry);
/* Over how many of its choices a key is spread while its owner is busy: 1 unless it is hot. */
size_t pick_spread(const struct pool *pool, const struct roster *roster, const struct backend *owner,
                   uint64_t key_hash);
