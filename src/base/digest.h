/* Hashes that tell whether something has changed. Each mixes its input, which may be NULL, into `digest`. */
#pragma once

#include <stdint.h>

uint64_t digest_text(uint64_t digest, const char *text);
/* Covers the path and the contents. It may block. */
uint64_t digest_file(uint64_t digest, const char *path);
