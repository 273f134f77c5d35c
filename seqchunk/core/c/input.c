/* Stored bytes, from a file that must not have changed or from fetched pieces of one. Files are
 * read and never mapped, so one that shrinks gives a status and no signal. */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "decode.h"

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

enum { LONGEST_READ = 1 << 30 };

int look_up(const Table *table, int64_t number, File *file)
{
    if (number < 0 || number >= table->file_count)
        return OUT_OF_BOUNDS;
    int64_t first = table->path_edges[number], stop = table->path_edges[number + 1];
    if (first < 0 || stop < first || stop > table->paths.size)
        return OUT_OF_BOUNDS;
    if (stop - first >= (int64_t)sizeof file->path)
        return ENAMETOOLONG;
    memcpy(file->path, table->paths.data + first, stop - first);
    file->path[stop - first] = 0;
    file->size = table->file_sizes[number];
    file->time = table->file_times[number];
    return DONE;
}

int read_all(int fd, byte *out, int64_t size, int64_t offset)
{
    while (size > 0) {
        ssize_t done = pread(fd, out, size < LONGEST_READ ? size : LONGEST_READ, offset);
        if (done == 0)
            return ENDED;
        if (done < 0 && errno != EINTR)
            return errno;
        if (done > 0)
            out += done, offset += done, size -= done;
    }
    return DONE;
}

/* A copy may have a coarser time: `tar` keeps whole seconds, and other tools microseconds. */
static bool has_changed(const struct stat *info, const File *file)
{
    int64_t second = file->time / 1000000000;
    int64_t fraction = file->time % 1000000000;
    if (fraction < 0) {
        second -= 1;
        fraction += 1000000000;
    }
    if (info->st_size != file->size || info->st_mtim.tv_sec != second)
        return true;
    int64_t difference = fraction - info->st_mtim.tv_nsec;
    return fraction && info->st_mtim.tv_nsec && (difference >= 1000 || difference <= -1000);
}

int check_file(const File *file)
{
    struct stat info;
    return stat(file->path, &info) ? errno : has_changed(&info, file) ? CHANGED : DONE;
}

int with_file(const File *file, bool keep, FileWork *work, void *argument)
{
    struct stat info;
    Descriptor opened;
    int status = file_open(file, keep, &opened);
    if (status != DONE)
        return status;
    status = work(opened.fd, argument);
    /* After the read, so that a change during it is seen too. A file that was removed or replaced
     * while it was kept open has no link left. A failed read keeps its errno, which may blame the
     * machine. */
    if (fstat(opened.fd, &info))
        status = errno;
    else if (status <= DONE && (has_changed(&info, file) || (opened.reused && !info.st_nlink)))
        status = CHANGED;
    bool may_be_stale = status != DONE && status != DECLINED && status != DAMAGED;
    file_close(&opened, may_be_stale);
    if (may_be_stale && opened.reused)
        return with_file(file, false, work, argument);
    return status;
}

/* Copies what one piece holds from `position` on, and gives the number of bytes, or 0. */
static int64_t copy_from_a_piece(const Input *input, int64_t position, int64_t most, byte *out)
{
    for (int64_t n = 0; n < input->piece_count; n++) {
        int64_t start = input->piece_starts[n];
        if (start < 0 || position < start || position - start >= input->pieces[n].size)
            continue;
        int64_t held = input->pieces[n].size - (position - start);
        int64_t count = held < most ? held : most;
        memcpy(out, input->pieces[n].data + (position - start), count);
        return count;
    }
    return 0;
}

int input_read(Input *input, int64_t position, int64_t count, byte *out)
{
    if (!fits(position, count, 1, input->size))
        return ENDED;
    position += input->start;
    if (input->fd >= 0)
        return read_all(input->fd, out, count, position);
    while (count > 0) {
        int64_t copied = copy_from_a_piece(input, position, count, out);
        if (!copied) {
            input->missing_start = position;
            input->missing_stop = position + count;
            return MISSING;
        }
        out += copied, position += copied, count -= copied;
    }
    return DONE;
}
