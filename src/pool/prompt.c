/* Blocks grow with their offset, so a match is known to within 3%, and even the longest prompt has under a
 * thousand blocks. A block also ends where a message does, so that a chat's whole prompt matches the start of
 * its next one. Each cut depends only on what lies before it. */
#include "pool/prompt.h"

#include <xxhash.h>

enum { SMALLEST_BLOCK = 128, GROWTH = 32 };

void prompt_cut(struct prompt *prompt, struct slice model, struct slice text, const uint32_t *item_ends,
                size_t item_count) {
    struct prompt_block block = {XXH3_64bits(model.data, model.length), 0};
    for (size_t item = 0; block.end < text.length;) {
        size_t start = block.end, end = start + LARGER(start / GROWTH, SMALLEST_BLOCK);
        while (item < item_count && item_ends[item] <= start + start / (2 * GROWTH))
            item++;
        if (item < item_count)
            end = SMALLER(end, item_ends[item]);
        block.end = SMALLER(end, text.length);
        block.hash = XXH3_64bits_withSeed(text.data + start, block.end - start, block.hash);
        buffer_append(&prompt->blocks, (struct slice){(const char *)&block, sizeof block});
    }
}
