#pragma once

#include <stddef.h>
#include <stdint.h>

/* Fit for secrets. */
void random_secret(void *out, size_t size);
/* Fast, and fit only for jitter, sampling and ids. */
uint64_t random_number(void);
