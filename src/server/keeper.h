/* What the control thread keeps for a pool while its name is in the config. */
#pragma once

#include "discovery/membership.h"
#include "health/monitor.h"
#include "server/handover.h"

struct keeper {
    struct pool *pool;
    struct membership *membership;
    struct monitor *monitor;
    struct roster *roster; /* NULL until the first is built. */
    uint64_t keying;       /* The fingerprint of the pool without its members. */
    bool needs_roster;
    bool is_staged; /* Settings that are not live yet have taken it. */
    void (*on_change)(void);

    /* In a takeover, until the first roster is followed: what the predecessor knew of the pool. */
    const struct handover *handover;
    const json_t *record;
};

/* `on_change` is called when discovery sets `needs_roster`. `traffic_alarm` is for the monitor. */
struct keeper *keeper_new(void (*on_change)(void), void (*traffic_alarm)(void));
void keeper_free(struct keeper *keeper);

/* `handover` may be NULL, and otherwise stays valid until keeper_follow(). */
void keeper_configure(struct keeper *keeper, const struct config *config, const struct pool_config *pool,
                      const struct handover *handover);
/* Makes the roster that is to replace the keeper's. Any thread may call it. */
struct roster *keeper_build(const struct keeper *keeper, const struct member_list *members,
                            const struct pool_config *pool, struct tls_context *tls);
/* Takes over `roster`. Releasing the one that it replaces is left to the caller. */
void keeper_follow(struct keeper *keeper, struct roster *roster, const struct pool_config *pool);

/* What a successor needs so that no key moves. */
json_t *keeper_record(const struct keeper *keeper, struct handover *handover);
