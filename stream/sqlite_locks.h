/* The system calls that sqlite_locks.pyx gives to SQLite. Nothing here needs the GIL. */

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A file that is open once for all its users. SQLite reads and writes at given offsets, so they can share it.
 * `locks` is the descriptor that owns the file's locks, or -1 for plain POSIX locks. It is not `data`, because a
 * forked child inherits the mapping of `data`, and would keep the locks alive after its parent has died. */
typedef struct SharedFile {
    dev_t device;
    ino_t inode;
    int data, locks, users, for_sqlite;
    struct SharedFile *next;
} SharedFile;

typedef struct GuardedPath {
    char *path;
    struct GuardedPath *next;
} GuardedPath;

static SharedFile *shared_files;
static GuardedPath *guarded_paths;
static pthread_mutex_t files_mutex = PTHREAD_MUTEX_INITIALIZER;

#ifndef F_OFD_SETLK /* then every such call fails, and files get plain locks */
#define F_OFD_GETLK (-1)
#define F_OFD_SETLK (-2)
#define F_OFD_SETLKW (-3)
#endif

static void enter(void) { pthread_mutex_lock(&files_mutex); }
static void leave(void) { pthread_mutex_unlock(&files_mutex); }

static int lock_whole(int descriptor, int command, short *type) {
    struct flock whole = {.l_type = *type, .l_whence = SEEK_SET};
    int result = fcntl(descriptor, command, &whole);
    *type = whole.l_type;
    return result;
}

/* Where it can, this locks the whole file, so that nobody takes a lock between the answer and the close. */
static int can_close(SharedFile *file) {
    struct stat status;
    short type = F_WRLCK;
    if (fstat(file->data, &status) || !status.st_nlink) return 1;
    if (file->locks >= 0 && !lock_whole(file->locks, F_OFD_SETLK, &type)) return 1;
    return lock_whole(file->data, F_OFD_GETLK, &type) || type == F_UNLCK;
}

static void close_unused(void) {
    for (SharedFile **link = &shared_files, *file; (file = *link);) {
        if (file->users || !can_close(file)) {
            link = &file->next;
            continue;
        }
        close(file->data);
        if (file->locks >= 0) close(file->locks);
        *link = file->next;
        free(file);
    }
}

static int open_if_possible_to_write(const char *path, int flags, int mode) {
    int descriptor = open(path, (flags & ~O_ACCMODE) | O_RDWR | O_CLOEXEC, mode);
    return descriptor < 0 && (flags & O_ACCMODE) == O_RDONLY ? open(path, flags | O_CLOEXEC, mode) : descriptor;
}

/* With the mutex held. It gives NULL, and sets errno, if the file can't be opened. */
static SharedFile *shared_file(const char *path, int flags, int mode, int for_sqlite) {
    struct stat status;
    SharedFile *file = stat(path, &status) ? NULL : shared_files;
    for (; file; file = file->next) {
        if (file->device != status.st_dev || file->inode != status.st_ino || file->for_sqlite < for_sqlite) continue;
        if ((flags & O_ACCMODE) == O_RDONLY || (fcntl(file->data, F_GETFL) & O_ACCMODE) == O_RDWR) return file;
        errno = EACCES; /* SQLite then asks only to read */
        return NULL;
    }
    if (!(file = malloc(sizeof *file))) return NULL;
    int data = for_sqlite ? open_if_possible_to_write(path, flags, mode) : open(path, flags | O_CLOEXEC);
    short type = F_UNLCK;
    int own_locks = data >= 0 && for_sqlite && !lock_whole(data, F_OFD_SETLK, &type);
    int locks = own_locks ? open_if_possible_to_write(path, O_RDONLY, 0) : -1;
    if (data < 0 || fstat(data, &status) || (own_locks && locks < 0)) {
        int cause = errno;
        if (data >= 0) close(data);
        free(file);
        errno = cause;
        return NULL;
    }
    *file = (SharedFile){status.st_dev, status.st_ino, data, locks, 0, for_sqlite, shared_files};
    return shared_files = file;
}

static SharedFile *file_of(int descriptor) {
    SharedFile *file = shared_files;
    while (file && file->data != descriptor) file = file->next;
    return file;
}

static int is_guarded(const char *path) {
    for (GuardedPath *one = guarded_paths; one; one = one->next)
        if (!strcmp(one->path, path)) return 1;
    return 0;
}

static int guard_path(const char *path) {
    enter();
    int known = is_guarded(path);
    GuardedPath *one = known ? NULL : malloc(sizeof *one + strlen(path) + 1);
    if (one) {
        *one = (GuardedPath){strcpy((char *)(one + 1), path), guarded_paths};
        guarded_paths = one;
    }
    leave();
    return known || one ? 0 : -1;
}

static int guarded_open(const char *path, int flags, int mode) {
    enter();
    if (!is_guarded(path)) {
        leave();
        return open(path, flags, mode);
    }
    close_unused();
    SharedFile *file = shared_file(path, flags, mode, 1);
    if (file) file->users++;
    leave();
    return file ? file->data : -1;
}

static int guarded_close(int descriptor) {
    short type = F_UNLCK;
    enter();
    SharedFile *file = file_of(descriptor);
    if (file && !--file->users) {
        if (file->locks >= 0) lock_whole(file->locks, F_OFD_SETLK, &type);
        close_unused();
    }
    leave();
    return file ? 0 : close(descriptor);
}

static int guarded_fcntl(int descriptor, int command, ...) {
    va_list arguments;
    va_start(arguments, command);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    if (command != F_GETLK && command != F_SETLK && command != F_SETLKW) return fcntl(descriptor, command, argument);
    enter();
    SharedFile *file = file_of(descriptor);
    int locks = file ? file->locks : -1;
    leave();
    if (locks < 0) return fcntl(descriptor, command, argument);
    ((struct flock *)argument)->l_pid = 0;
    return fcntl(locks, command == F_GETLK ? F_OFD_GETLK : command == F_SETLK ? F_OFD_SETLK : F_OFD_SETLKW, argument);
}

static ssize_t read_start(const char *path, char *buffer, size_t size) {
    enter();
    SharedFile *file = shared_file(path, O_RDONLY | O_NONBLOCK, 0, 0);
    ssize_t count = file ? pread(file->data, buffer, size, 0) : -1;
    int cause = errno;
    close_unused();
    leave();
    errno = cause;
    return count;
}

/* A child must not hold or release its parent's locks. It has no POSIX locks yet, so these closes drop none. */
static void after_fork_in_child(void) {
    for (SharedFile *file = shared_files; file; file = file->next) {
        if (file->locks >= 0) close(file->locks);
        file->locks = -1;
        file->for_sqlite = file->for_sqlite && file->users;
    }
    leave();
}

static int watch_forks(void) { return pthread_atfork(enter, leave, after_fork_in_child); }
