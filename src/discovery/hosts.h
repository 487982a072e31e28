/* The hostnames that a pool uses, each kept resolved in the background. */
#pragma once

#include "discovery/dns.h"

struct hosts;

/* `on_change` follows a hostname's first lookup, and each that changes what is known of it. */
struct hosts *hosts_new(struct dns *dns, void (*on_change)(void *context), void *context);
void hosts_free(struct hosts *hosts);

/* What is known of `name`, which is followed from now on. An absolute name skips the search domains. */
const struct host_addresses *hosts_use(struct hosts *hosts, struct slice name, bool is_absolute);
/* Forgets the names that were not used since the last sweep. */
void hosts_sweep(struct hosts *hosts);

/* For an upgrade. Names that are restored are still looked up at once. */
json_t *hosts_record(const struct hosts *hosts);
void hosts_restore(struct hosts *hosts, json_t *record);

/* Whether each name has been answered or has failed at least once. */
bool hosts_are_settled(const struct hosts *hosts);
/* Looks every name up again soon. */
void hosts_refresh(struct hosts *hosts);
