/* Preloaded into ringway, it brings about what a test cannot get from the real kernel or library at will. */
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

int io_uring_queue_init_params(unsigned entries, void *ring, void *parameters);
int zookeeper_close(void *handle);

/* Locked memory runs out after $RINGS_ALLOWED rings. */
int io_uring_queue_init_params(unsigned entries, void *ring, void *parameters) {
    static long rings;
    const char *allowed = getenv("RINGS_ALLOWED");
    if (allowed && rings++ >= strtol(allowed, NULL, 10))
        return -ENOMEM;
    int (*real)(unsigned, void *, void *) = dlsym(RTLD_NEXT, "io_uring_queue_init_params");
    return real(entries, ring, parameters);
}

/* The server does not answer until the file $ZOOKEEPER_ANSWERS exists. */
int zookeeper_close(void *handle) {
    const char *path = getenv("ZOOKEEPER_ANSWERS");
    while (path && access(path, F_OK) != 0)
        usleep(10000);
    int (*real)(void *) = dlsym(RTLD_NEXT, "zookeeper_close");
    return real(handle);
}
