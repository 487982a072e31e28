#include "base/digest.h"

#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "base/macros.h"

uint64_t digest_text(uint64_t digest, const char *text) {
    return XXH3_64bits_withSeed(text, text ? strlen(text) : 0, digest);
}

uint64_t digest_file(uint64_t digest, const char *path) {
    FILE *file = path ? fopen(path, "re") : NULL;
    if (file) {
        char piece[32 * KIB];
        while (!feof(file) && !ferror(file))
            digest = XXH3_64bits_withSeed(piece, fread(piece, 1, sizeof piece, file), digest);
        fclose(file);
    }
    return digest_text(digest, path);
}
