/* The files of page/, which the build embeds. */
#pragma once

#include "base/slice.h"

struct page_file {
    const char *path, *content_type;
    struct slice bytes;
};

extern const struct page_file page_document;
/* A file that the document refers to, or NULL. */
const struct page_file *page_find(struct slice path);
