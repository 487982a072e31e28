/* The roots that peers are verified against. The system's take a megabyte and many milliseconds to load,
 * so all contexts that name the same file with the same contents share one copy. For any thread. */
#pragma once

#include <stdint.h>

struct trust;

/* `ca` is a PEM file, or NULL for the system's roots. Returns NULL if it cannot be loaded, and
 * tls_last_reason() then says why. */
struct trust *trust_open(const char *ca);
/* Takes NULL. */
void trust_release(struct trust *trust);

struct x509_store_st *trust_store(const struct trust *trust);
/* Of the file's name and contents. */
uint64_t trust_digest(const struct trust *trust);
