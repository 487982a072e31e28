/* Hashes that tell whether something has changed. Each adds to an earlier digest, and takes NULL. */
#pragma once

#include <stdint.h>

uint64_t digest_text(uint64_t digest, const char *text);
/* Covers the path and the contents. It may block. */
uint64_t digest_file(uint64_t digest, const char *path);
