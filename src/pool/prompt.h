/* A prompt as a chain of blocks. Each block's hash covers all before it too, so two prompts share a hash only
 * as far as they begin alike. */
#pragma once

#include "base/buffer.h"

struct prompt_block {
    uint64_t hash;
    uint64_t end; /* The prompt's length up to here. */
};

/* A zeroed one has no blocks. */
struct prompt {
    struct buffer blocks;
    bool streams; /* The request asks for its tokens as they come. */
};

/* `text` is not empty. `item_ends` are the rising offsets at which its messages end. */
void prompt_cut(struct prompt *prompt, struct slice model, struct slice text, const uint32_t *item_ends,
                size_t item_count);

static inline size_t prompt_block_count(const struct prompt *prompt) {
    return buffer_length(&prompt->blocks) / sizeof(struct prompt_block);
}

static inline const struct prompt_block *prompt_blocks(const struct prompt *prompt) {
    return (const struct prompt_block *)(const void *)prompt->blocks.block;
}

/* The length of what follows its first `count` blocks. */
static inline uint64_t prompt_length_after(const struct prompt *prompt, size_t count) {
    const struct prompt_block *blocks = prompt_blocks(prompt);
    return blocks[prompt_block_count(prompt) - 1].end - (count ? blocks[count - 1].end : 0);
}
