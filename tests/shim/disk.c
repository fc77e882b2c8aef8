/*
 * A disk that is slow, full, broken or about to lose power, for any program on Linux:
 *
 *   cc -std=c23 -shared -fPIC -O2 -o disk.so tests/shim/disk.c
 *   LD_PRELOAD=$PWD/disk.so SHIM_FOLDER=/absolute/real/path SHIM_SYNC_MICROS=2000 program
 *
 * It acts only on SHIM_FOLDER and what is under it.
 *
 *   SHIM_SYNC_MICROS=n    A sync takes at least this long.
 *   SHIM_FAIL_SYNC=file   While the file exists, syncs fail with EIO.
 *   SHIM_FAIL_ONLY=end    Only syncs of paths with this ending do.
 *   SHIM_FAIL_WRITE=file  While it exists, writes fail with ENOSPC.
 *   SHIM_FAIL_GROWTH=file While it exists, writes past the end of a file fail with ENOSPC.
 *   SHIM_SKIP_SYNC=1      Syncs report success and do nothing.
 *   SHIM_TRACE=file       Changes and syncs are appended to it, each as a `struct record`.
 *   SHIM_KILL="n WT end"  The process gets SIGKILL just before its nth operation of those kinds on
 *                         a path with that ending. With E, it dies inside a sync that has failed.
 *   SHIM_KILL_WHILE=file  Operations count only while the file exists.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

enum kind {
    WRITE = 'W',
    TRUNCATE = 'T',
    UNLINK = 'U',
    SYNC = 'S',
    SYNC_FOLDER = 'F',
    FAILED_SYNC = 'E'
};

/* The path follows, and then the data: what was written, or a folder's names, each with a NUL. */
struct record {
    uint64_t kind;
    /* A write's offset, a file's new length, or the trace's length when a sync began. */
    uint64_t number;
    uint64_t path_length;
    uint64_t data_length;
};

static const char *folder, *fail_sync, *fail_only, *fail_write, *fail_growth, *kill_while;
static long sync_micros;
static bool skip_sync, watch_changes;
static int trace = -1;
static atomic_long until_kill;
static char kill_kinds[8], kill_ending[64];
/* Makes a change and its record one step, so that a sync covers just what is recorded before it. */
static pthread_mutex_t changing = PTHREAD_MUTEX_INITIALIZER;

__attribute__((constructor)) static void configure(void) {
    const char *micros = getenv("SHIM_SYNC_MICROS");
    const char *trace_path = getenv("SHIM_TRACE");
    const char *kill_plan = getenv("SHIM_KILL");
    folder = getenv("SHIM_FOLDER");
    fail_sync = getenv("SHIM_FAIL_SYNC");
    fail_only = getenv("SHIM_FAIL_ONLY");
    fail_write = getenv("SHIM_FAIL_WRITE");
    fail_growth = getenv("SHIM_FAIL_GROWTH");
    kill_while = getenv("SHIM_KILL_WHILE");
    skip_sync = getenv("SHIM_SKIP_SYNC") != nullptr;
    sync_micros = micros ? strtol(micros, nullptr, 10) : 0;
    watch_changes = trace_path || kill_plan || fail_write || fail_growth;
    if (trace_path) {
        trace = open(trace_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
        if (trace < 0) abort();
    }
    if (kill_plan) {
        long count = 0;
        if (sscanf(kill_plan, "%ld %7s %63s", &count, kill_kinds, kill_ending) < 2) abort();
        until_kill = count;
    }
}

static bool is_inside(const char *path) {
    if (!folder) return false;
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && (path[length] == '/' || path[length] == '\0');
}

static bool is_watched(int fd, char path[PATH_MAX]) {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    path[length < 0 ? 0 : length] = '\0';
    return is_inside(path);
}

static bool is_triggered(const char *trigger) { return trigger && access(trigger, F_OK) == 0; }

static int fail(int error) {
    errno = error;
    return -1;
}

static bool ends_with(const char *path, const char *ending) {
    size_t length = strlen(path), tail = strlen(ending);
    return length >= tail && strcmp(path + length - tail, ending) == 0;
}

static void die_if_due(enum kind kind, const char *path) {
    if (kill_while && !is_triggered(kill_while)) return;
    if (strchr(kill_kinds, (int)kind) && ends_with(path, kill_ending) &&
        atomic_fetch_sub(&until_kill, 1) == 1)
        raise(SIGKILL);
}

static void record(enum kind kind, const char *path, off_t number, const void *data, size_t size) {
    if (trace < 0) return;
    struct record head = {kind, (uint64_t)number, strlen(path), size};
    struct iovec parts[] = {
        {&head, sizeof head}, {(void *)path, head.path_length}, {(void *)data, size}};
    if (writev(trace, parts, 3) < 0) abort();
}

static void begin_change(enum kind kind, const char *path) {
    die_if_due(kind, path);
    pthread_mutex_lock(&changing);
}

static bool has_no_space(int fd, off_t end) {
    struct stat status;
    return is_triggered(fail_write) ||
           (is_triggered(fail_growth) && fstat(fd, &status) == 0 && end > status.st_size);
}

ssize_t pwrite64(int fd, const void *data, size_t size, off64_t offset) {
    char path[PATH_MAX];
    if (!watch_changes || !is_watched(fd, path))
        return syscall(SYS_pwrite64, fd, data, size, offset);
    if (has_no_space(fd, offset + (off_t)size)) return fail(ENOSPC);
    begin_change(WRITE, path);
    ssize_t written = syscall(SYS_pwrite64, fd, data, size, offset);
    if (written > 0) record(WRITE, path, offset, data, (size_t)written);
    pthread_mutex_unlock(&changing);
    return written;
}

ssize_t pwrite(int fd, const void *data, size_t size, off_t offset) {
    return pwrite64(fd, data, size, offset);
}

ssize_t write(int fd, const void *data, size_t size) {
    char path[PATH_MAX];
    if (!watch_changes || !is_watched(fd, path)) return syscall(SYS_write, fd, data, size);
    off_t offset = lseek(fd, 0, fcntl(fd, F_GETFL) & O_APPEND ? SEEK_END : SEEK_CUR);
    ssize_t written = pwrite64(fd, data, size, offset);
    if (written > 0) lseek(fd, offset + written, SEEK_SET);
    return written;
}

int ftruncate64(int fd, off64_t length) {
    char path[PATH_MAX];
    if (!watch_changes || !is_watched(fd, path)) return (int)syscall(SYS_ftruncate, fd, length);
    begin_change(TRUNCATE, path);
    int result = (int)syscall(SYS_ftruncate, fd, length);
    if (result == 0) record(TRUNCATE, path, length, nullptr, 0);
    pthread_mutex_unlock(&changing);
    return result;
}

int ftruncate(int fd, off_t length) { return ftruncate64(fd, length); }

int unlink(const char *name) {
    char path[PATH_MAX];
    if (!watch_changes || !realpath(name, path) || !is_inside(path))
        return unlinkat(AT_FDCWD, name, 0);
    begin_change(UNLINK, path);
    int result = unlinkat(AT_FDCWD, name, 0);
    if (result == 0) record(UNLINK, path, 0, nullptr, 0);
    pthread_mutex_unlock(&changing);
    return result;
}

/* Gives 0 unless the path is a folder. */
static size_t list(const char *path, char *names, size_t capacity) {
    size_t used = 0;
    DIR *entries = opendir(path);
    if (!entries) return 0;
    for (const struct dirent *entry; (entry = readdir(entries));) {
        size_t size = strlen(entry->d_name) + 1;
        if (used + size > capacity) abort();
        memcpy(names + used, entry->d_name, size);
        used += size;
    }
    closedir(entries);
    return used;
}

static void wait_out_sync(struct timespec start) {
    long nanos = start.tv_nsec + sync_micros * 1000;
    struct timespec end = {start.tv_sec + nanos / 1000000000, nanos % 1000000000};
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, nullptr) == EINTR) continue;
}

static int sync_with(long call, int fd) {
    char path[PATH_MAX], names[4096];
    if (!is_watched(fd, path)) return (int)syscall(call, fd);
    if (is_triggered(fail_sync) && (!fail_only || ends_with(path, fail_only))) {
        record(FAILED_SYNC, path, 0, nullptr, 0);
        die_if_due(FAILED_SYNC, path);
        return fail(EIO);
    }
    if (skip_sync) return 0;
    die_if_due(SYNC, path);
    struct timespec start;
    clock_gettime(CLOCK_MONOTONIC, &start);
    if (trace < 0) {
        if (syscall(call, fd) != 0) return -1;
        wait_out_sync(start);
        return 0;
    }
    /* The trace's reader plays the disk, so the real one need not be waited for. */
    pthread_mutex_lock(&changing);
    off_t covered = lseek(trace, 0, SEEK_END);
    size_t size = list(path, names, sizeof names);
    pthread_mutex_unlock(&changing);
    wait_out_sync(start);
    pthread_mutex_lock(&changing);
    record(size ? SYNC_FOLDER : SYNC, path, covered, size ? names : nullptr, size);
    pthread_mutex_unlock(&changing);
    return 0;
}

int fsync(int fd) { return sync_with(SYS_fsync, fd); }

int fdatasync(int fd) { return sync_with(SYS_fdatasync, fd); }
