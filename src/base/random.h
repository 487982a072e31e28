#pragma once

#include <stddef.h>
#include <stdint.h>

/* Cryptographically secure. */
void random_secret(void *out, size_t size);
/* Fast and predictable: only for jitter, sampling and ids. */
uint64_t random_number(void);
