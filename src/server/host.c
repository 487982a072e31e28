#include "server/host.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/address.h"
#include "base/deadline.h"

enum { DESCRIPTORS_MAX = 1 << 22, DESCRIPTORS_RESERVED = 1 << 16 };

/* The first two numbers of a file. Those that are missing, or "max", are 0. */
static void read_numbers(const char *hierarchy, const char *folder, const char *name, double numbers[2]) {
    char path[PATH_MAX + 64], text[64] = "", *rest;
    snprintf(path, sizeof path, "/sys/fs/cgroup%s%s/%s", hierarchy, folder, name);
    FILE *file = fopen(path, "re");
    if (file) {
        text[fread(text, 1, sizeof text - 1, file)] = '\0';
        fclose(file);
    }
    numbers[0] = strtod(text, &rest);
    numbers[1] = strtod(rest, NULL);
}

static double lower_quota(double cpus, double quota, double period) {
    return quota > 0 && period > 0 ? fmin(cpus, quota / period) : cpus;
}

static double apply_quota(double cpus, const char *folder, bool is_version_1) {
    double quota[2], period[2];
    if (!is_version_1) {
        read_numbers("", folder, "cpu.max", quota);
        return lower_quota(cpus, quota[0], quota[1]);
    }
    read_numbers("/cpu", folder, "cpu.cfs_quota_us", quota);
    read_numbers("/cpu", folder, "cpu.cfs_period_us", period);
    return lower_quota(cpus, quota[0], period[0]);
}

static bool names_cpu(struct slice controllers) {
    while (controllers.length)
        if (slice_equals(slice_split(&controllers, ','), SLICE("cpu")))
            return true;
    return false;
}

/* Any cgroup above this process's may set the tightest quota. A container may have its own as the root. */
static double apply_cgroup_quotas(double cpus) {
    char line[PATH_MAX];
    FILE *file = fopen("/proc/self/cgroup", "re");
    while (file && fgets(line, sizeof line, file)) {
        struct slice rest = slice_of(line); /* "4:cpu,cpuacct:/a/b", or for version 2 "0::/a/b". */
        slice_split(&rest, ':');
        struct slice controllers = slice_split(&rest, ':');
        if (controllers.length && !names_cpu(controllers))
            continue;
        char *folder = line + (rest.data - line);
        for (char *end = strchr(folder, '\n'); end; end = strrchr(folder, '/')) {
            *end = '\0';
            cpus = apply_quota(cpus, folder, controllers.length > 0);
        }
    }
    if (file)
        fclose(file);
    return cpus;
}

unsigned host_cpu_count(void) {
    cpu_set_t allowed;
    long cpus = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed)
                                                                    : sysconf(_SC_NPROCESSORS_ONLN);
    return (unsigned)ceil(apply_cgroup_quotas((double)cpus));
}

void host_fill_standard_descriptors(void) {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", O_RDWR);
}

int host_raise_descriptor_limit(void) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
    getrlimit(RLIMIT_NOFILE, &limit);
    return (int)SMALLER(limit.rlim_cur, DESCRIPTORS_MAX);
}

void host_reserve_descriptors(int limit) {
    close(fcntl(STDERR_FILENO, F_DUPFD, SMALLER(limit, DESCRIPTORS_RESERVED) - 1));
}

void host_notify(const char *format, ...) {
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (!path || strlen(path) > sizeof address.sun_path)
        return;
    char *end = put_slice(address.sun_path, slice_of(path));
    if (path[0] == '@')
        address.sun_path[0] = '\0';
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return;
    char state[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(state, sizeof state, format, values);
    va_end(values);
    sendto(fd, state, strlen(state), MSG_NOSIGNAL, (struct sockaddr *)&address,
           (socklen_t)(end - (char *)&address));
    close(fd);
}

void host_notify_reloading(void) {
    host_notify("RELOADING=1\nMONOTONIC_USEC=%" PRIu64, clock_now_us());
}

static uint64_t number_from_environment(const char *name) {
    const char *text = getenv(name);
    uint64_t number;
    return text && slice_to_number(slice_of(text), &number) ? number : 0;
}

static int count_from_predecessor;

void host_set_inherited_count(int count) {
    count_from_predecessor = count;
}

int host_inherited_count(void) {
    bool is_ours = number_from_environment("LISTEN_PID") == (uint64_t)getpid();
    uint64_t count = number_from_environment("LISTEN_FDS");
    return is_ours ? (int)SMALLER(count, DESCRIPTORS_MAX) : count_from_predecessor;
}

int host_take_descriptor(const char *variable) {
    uint64_t fd = number_from_environment(variable);
    unsetenv(variable);
    return (int)SMALLER(fd, DESCRIPTORS_MAX);
}
