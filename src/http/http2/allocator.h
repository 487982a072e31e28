#pragma once

#include <nghttp2/nghttp2.h>

/* Serves the dozen small allocations that nghttp2 makes for each stream from the thread's blocks. */
extern nghttp2_mem http2_allocator;
