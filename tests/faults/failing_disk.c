/* Preloaded into a process, this makes the disk fail under the folder $FAILING_FOLDER.
   While the file $FAILING_FOLDER/fault holds "write ERRNO", writes fail with that error.
   While it holds "sync ERRNO", writes are stored, but syncing them reports the error. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int fails(int fd, const char *call) {
    const char *folder = getenv("FAILING_FOLDER");
    char name[4096], path[4096] = "", failing[8] = "";
    int number = 0, before = errno;
    snprintf(name, sizeof name, "%s/fault", folder);
    FILE *fault = fopen(name, "r");
    if (fault) {
        snprintf(name, sizeof name, "/proc/self/fd/%d", fd);
        if (fscanf(fault, "%7s %d", failing, &number) != 2 || strcmp(failing, call) ||
            readlink(name, path, sizeof path - 1) < 0 || strncmp(path, folder, strlen(folder)))
            number = 0;
        fclose(fault);
    }
    errno = number ? number : before;
    return number;
}

ssize_t pwrite(int fd, const void *bytes, size_t count, off_t at) {
    return fails(fd, "write") ? -1 : syscall(SYS_pwrite64, fd, bytes, count, at);
}

ssize_t pwrite64(int fd, const void *bytes, size_t count, off64_t at) {
    return pwrite(fd, bytes, count, at);
}

int fsync(int fd) { return fails(fd, "sync") ? -1 : syscall(SYS_fsync, fd); }

int fdatasync(int fd) { return fails(fd, "sync") ? -1 : syscall(SYS_fdatasync, fd); }
