// Preloaded into a server. Each call that would change or sync something under DISK_ROOT is sent to
// the test instead, which makes it, fails it or never answers. Reads go straight to the files,
// but wait while the file DISK_HOLD exists.
//
// A request is one connection: the kind, two paths and a number, each ended by a zero byte, then
// the data. The answer is an int64_t: the result, or a negated errno.

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

typedef char Path[PATH_MAX];

static void require(bool holds, const char *what) {
    if (!holds) {
        perror(what);
        abort();
    }
}

static bool is_on_disk(const char *path) {
    const char *root = getenv("DISK_ROOT");
    size_t length = strlen(root);
    return strncmp(path, root, length) == 0 && (path[length] == '/' || path[length] == 0);
}

// The test opens a descriptor's file by this name, which holds after a rename or an unlink.
static void handle_of(int fd, Path handle) {
    snprintf(handle, PATH_MAX, "/proc/%d/fd/%d", getpid(), fd);
}

static void name_of(int fd, Path path) {
    Path handle;
    handle_of(fd, handle);
    ssize_t length = readlink(handle, path, PATH_MAX - 1);
    path[length < 0 ? 0 : length] = 0;
}

static bool fd_is_on_disk(int fd) {
    Path path;
    name_of(fd, path);
    return is_on_disk(path);
}

static bool name_is_on_disk(int directory, const char *name, Path path) {
    path[0] = 0;
    if (name[0] != '/') {
        if (directory == AT_FDCWD) {
            require(getcwd(path, PATH_MAX), "getcwd");
        } else {
            name_of(directory, path);
        }
        strcat(path, "/");
    }
    strncat(path, name, PATH_MAX - 1 - strlen(path));
    return is_on_disk(path);
}

static void send_all(int link, const char *bytes, size_t length) {
    while (length > 0) {
        ssize_t sent = TEMP_FAILURE_RETRY(send(link, bytes, length, MSG_NOSIGNAL));
        require(sent > 0, "sending to the test's disk");
        bytes += sent;
        length -= sent;
    }
}

static int64_t ask(const char *kind, const char *path, const char *other, int64_t number,
                   const void *data, size_t length) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    strncpy(address.sun_path + 1, getenv("DISK_SOCKET"), sizeof address.sun_path - 2);
    socklen_t size = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address.sun_path + 1);
    int link = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    require(TEMP_FAILURE_RETRY(connect(link, (struct sockaddr *)&address, size)) == 0,
            "connecting to the test's disk");

    char head[3 * PATH_MAX];
    int end = snprintf(head, sizeof head, "%s%c%s%c%s%c%ld", kind, 0, path, 0, other, 0, number);
    send_all(link, head, end + 1);
    send_all(link, data, length);
    shutdown(link, SHUT_WR);

    int64_t result;
    require(TEMP_FAILURE_RETRY(recv(link, &result, sizeof result, MSG_WAITALL)) == sizeof result,
            "waiting for the test's disk");
    close(link);
    if (result < 0) {
        errno = -result;
        return -1;
    }
    return result;
}

static int64_t ask_about(int fd, const char *kind, int64_t number, const void *data, size_t length) {
    Path path, handle;
    name_of(fd, path);
    handle_of(fd, handle);
    return ask(kind, path, handle, number, data, length);
}

static int open_with(int directory, const char *name, int flags, va_list rest) {
    mode_t mode = va_arg(rest, mode_t);
    Path path;
    if ((flags & (O_CREAT | O_TRUNC)) && name_is_on_disk(directory, name, path)) {
        if (ask("create", path, "", flags, NULL, 0) < 0) {
            return -1;
        }
        flags &= ~(O_CREAT | O_EXCL | O_TRUNC);
    }
    return syscall(SYS_openat, directory, name, flags, mode);
}

int open(const char *name, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int fd = open_with(AT_FDCWD, name, flags, rest);
    va_end(rest);
    return fd;
}

ssize_t pread(int fd, void *data, size_t length, off_t offset) {
    while (access(getenv("DISK_HOLD"), F_OK) == 0 && fd_is_on_disk(fd)) {
        usleep(10000);
    }
    return syscall(SYS_pread64, fd, data, length, offset);
}

ssize_t pwrite(int fd, const void *data, size_t length, off_t offset) {
    return fd_is_on_disk(fd) ? ask_about(fd, "write", offset, data, length)
                             : syscall(SYS_pwrite64, fd, data, length, offset);
}

ssize_t write(int fd, const void *data, size_t length) {
    if (!fd_is_on_disk(fd)) {
        return syscall(SYS_write, fd, data, length);
    }
    off_t offset = lseek(fd, 0, fcntl(fd, F_GETFL) & O_APPEND ? SEEK_END : SEEK_CUR);
    ssize_t written = ask_about(fd, "write", offset, data, length);
    if (written > 0) {
        lseek(fd, offset + written, SEEK_SET);
    }
    return written;
}

int ftruncate(int fd, off_t length) {
    return fd_is_on_disk(fd) ? ask_about(fd, "truncate", length, NULL, 0)
                             : syscall(SYS_ftruncate, fd, length);
}

// RocksDB punches a hole after a file's end if it could not truncate it. That is a write of zeros.
int fallocate(int fd, int mode, off_t offset, off_t length) {
    struct stat status;
    if (!(mode & FALLOC_FL_PUNCH_HOLE) || !fd_is_on_disk(fd) || fstat(fd, &status) < 0) {
        return syscall(SYS_fallocate, fd, mode, offset, length);
    }
    off_t end = MIN(offset + length, status.st_size);
    static const char zeros[4096];
    while (offset < end) {
        ssize_t written = pwrite(fd, zeros, MIN((off_t)sizeof zeros, end - offset), offset);
        if (written < 0) {
            return -1;
        }
        offset += written;
    }
    return 0;
}

int fsync(int fd) {
    return fd_is_on_disk(fd) ? ask_about(fd, "sync", 0, NULL, 0) : syscall(SYS_fsync, fd);
}

int mkdir(const char *name, mode_t mode) {
    Path path;
    return name_is_on_disk(AT_FDCWD, name, path) ? ask("mkdir", path, "", mode, NULL, 0)
                                                 : syscall(SYS_mkdirat, AT_FDCWD, name, mode);
}

int rename(const char *old_name, const char *new_name) {
    Path old, new;
    return name_is_on_disk(AT_FDCWD, old_name, old) && name_is_on_disk(AT_FDCWD, new_name, new)
               ? ask("rename", new, old, 0, NULL, 0)
               : syscall(SYS_renameat2, AT_FDCWD, old_name, AT_FDCWD, new_name, 0);
}

int linkat(int old_directory, const char *old_name, int directory, const char *name, int flags) {
    Path old, new;
    return name_is_on_disk(old_directory, old_name, old) && name_is_on_disk(directory, name, new)
               ? ask("link", new, old, 0, NULL, 0)
               : syscall(SYS_linkat, old_directory, old_name, directory, name, flags);
}

int link(const char *old_name, const char *name) {
    return linkat(AT_FDCWD, old_name, AT_FDCWD, name, 0);
}

int unlinkat(int directory, const char *name, int flags) {
    Path path;
    return name_is_on_disk(directory, name, path)
               ? ask(flags & AT_REMOVEDIR ? "rmdir" : "unlink", path, "", 0, NULL, 0)
               : syscall(SYS_unlinkat, directory, name, flags);
}

int unlink(const char *name) { return unlinkat(AT_FDCWD, name, 0); }

int rmdir(const char *name) { return unlinkat(AT_FDCWD, name, AT_REMOVEDIR); }

int open64(const char *, int, ...) __attribute__((alias("open")));
ssize_t pread64(int, void *, size_t, off_t) __attribute__((alias("pread")));
ssize_t pwrite64(int, const void *, size_t, off_t) __attribute__((alias("pwrite")));
int ftruncate64(int, off_t) __THROW __attribute__((alias("ftruncate")));
// Both make a file's contents and length durable, and neither its name.
int fdatasync(int) __attribute__((alias("fsync")));
