/* A preloaded library that counts the heap allocations of worker threads, in the file that
 * ALLOCATION_COUNT_FILE names. */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *memory, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

static atomic_ullong *allocations;

__attribute__((constructor)) static void map_count(void) {
    const char *path = getenv("ALLOCATION_COUNT_FILE");
    if (path)
        allocations =
            mmap(NULL, sizeof *allocations, PROT_READ | PROT_WRITE, MAP_SHARED, open(path, O_RDWR), 0);
}

static void *counted(void *memory) {
    char thread[16];
    prctl(PR_GET_NAME, thread);
    if (allocations && strcmp(thread, "ringway-worker") == 0)
        ++*allocations;
    return memory;
}

void *malloc(size_t size) {
    return counted(__libc_malloc(size));
}

void *calloc(size_t nmemb, size_t size) {
    return counted(__libc_calloc(nmemb, size));
}

void *realloc(void *ptr, size_t size) {
    return counted(__libc_realloc(ptr, size));
}

void *aligned_alloc(size_t alignment, size_t size) {
    return counted(__libc_memalign(alignment, size));
}
