/* Looks at one file after another: at what `stat` says of it, at its header, or at its members. */
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "probe.h"

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

enum { SIGNATURE_BYTES = 4, FLAC_CODING = 0xF1AC };

static bool in_nanoseconds(struct timespec time, int64_t *nanoseconds)
{
    return !__builtin_mul_overflow(time.tv_sec, 1000000000, nanoseconds)
        && !__builtin_add_overflow(*nanoseconds, time.tv_nsec, nanoseconds);
}

static void look_at_file(const char *path, void *row)
{
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode))
        return;
    Facts facts = {.size = info.st_size, .inode = (int64_t)info.st_ino};
    if (in_nanoseconds(info.st_mtim, &facts.modified)
        && in_nanoseconds(info.st_ctim, &facts.changed))
        *(Facts *)row = facts;
}

const byte *peek(Window *window, int64_t position, int64_t count)
{
    if (!fits(position, count, 1, window->input->size) || count > WINDOW_BYTES)
        return NULL;
    int64_t left = window->input->size - position;
    if (position < window->start || position + count > window->start + window->size) {
        window->start = position;
        window->size = left < WINDOW_BYTES ? left : WINDOW_BYTES;
        if (input_read(window->input, position, window->size, window->data) != DONE) {
            window->size = 0;
            return NULL;
        }
    }
    return window->data + (position - window->start);
}

static int probe_flac(Input *input, Probe *probe)
{
    FlacFacts facts;
    int status = flac_probe(input, &facts);
    if (status == DONE) {
        probe->coding = FLAC_CODING;
        probe->bits = facts.bits;
        probe->channels = facts.channels;
        probe->rate = facts.rate;
        probe->frames = facts.length;
    }
    return status;
}

static int read_header(int fd, void *argument)
{
    Probe *probe = argument;
    Input input = {.start = probe->start, .size = probe->size, .fd = fd};
    Window window = {.input = &input};
    const byte *signature = peek(&window, 0, SIGNATURE_BYTES);
    if (signature && memcmp(signature, "fLaC", SIGNATURE_BYTES) == 0)
        return probe_flac(&input, probe);
    return probe_wav(&window, probe) ? DONE : DECLINED;
}

/* Tells whether `work` was done, on a file that still has this size and time. */
static bool read_file(const char *path, int64_t size, int64_t time, FileWork *work, void *argument)
{
    File file = {.size = size, .time = time};
    if (strlen(path) >= sizeof file.path)
        return false;
    strcpy(file.path, path);
    return with_file(&file, false, work, argument) == DONE;
}

static void look_at_header(const char *path, void *row)
{
    Probe probe = *(Probe *)row;
    if (fits(probe.start, probe.size, 1, probe.file_size)
        && read_file(path, probe.file_size, probe.file_time, read_header, &probe))
        *(Probe *)row = probe;
}

static int read_members(int fd, void *argument)
{
    Listing *listing = argument;
    Input input = {.size = listing->file_size, .fd = fd};
    Window window = {.input = &input};
    return probe_tar(&window, listing) ? DONE : DECLINED;
}

static void look_at_tar(const char *path, void *row)
{
    Listing *listing = row;
    listing->is_plain = read_file(path, listing->file_size, listing->file_time, read_members, row);
}

static const struct {
    void (*fill_in)(const char *path, void *row);
    int64_t row_size;
} looks[LOOKS] = {
    [AT_FILES] = {look_at_file, sizeof(Facts)},
    [AT_HEADERS] = {look_at_header, sizeof(Probe)},
    [AT_TARS] = {look_at_tar, sizeof(Listing)},
};

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* Each path ends with a zero byte. It stops early after about so many seconds, and gives the
 * number of rows that it came to. */
int64_t look_at_each(int look, Bytes paths, Bytes rows, double seconds)
{
    int64_t row_size = looks[look].row_size;
    double deadline = now() + seconds;
    int64_t count = 0, position = 0;
    while (count < rows.size / row_size && position < paths.size) {
        const byte *path_end = memchr(paths.data + position, 0, paths.size - position);
        if (!path_end)
            break;
        looks[look].fill_in((const char *)paths.data + position, rows.data + count * row_size);
        count++;
        position = path_end + 1 - paths.data;
        if (now() >= deadline)
            break;
    }
    return count;
}
