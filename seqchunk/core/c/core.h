/* The compiled core executes tables of extents. ../extents.py describes them, and ../twin.py does
 * the same work in numpy. Only the files named module* know Python. */
#ifndef SEQCHUNK_CORE_H
#define SEQCHUNK_CORE_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

typedef unsigned char byte;

typedef struct {
    byte *data;
    int64_t size;
} Bytes;

/* The statuses of ../extents.py. One above 0 is an errno. */
enum { DONE = 0, CHANGED = -1, ENDED = -2, OUT_OF_BOUNDS = -3 };
enum { DECLINED = -4, DAMAGED = -5, MISSING = -6 };

/* Whether `count` things of `each` bytes, from byte `first` on, lie within `size` bytes. */
static inline bool fits(int64_t first, int64_t count, int64_t each, int64_t size)
{
    int64_t bytes;
    return first >= 0 && count >= 0 && first <= size && !__builtin_mul_overflow(count, each, &bytes)
        && bytes <= size - first;
}

/* convert.c */

enum { COPY, LOOK_UP, INT16, INT24, INT32, INT64, UINT16, UINT32, UINT64, FLOAT64, CONVERSIONS };
enum { MOST_CHANNELS = 2048, LARGEST_VALUE = 16 };

typedef struct {
    int conversion;     /* All but COPY give float32. */
    int stored_size;    /* The bytes of one stored value, */
    int size;           /* and of one converted value. */
    int swap;           /* If not 0, each run of this many stored bytes is reversed first. */
    float scale;        /* For whole numbers. */
    float table[256];   /* For LOOK_UP. */
    int64_t groups;     /* A frame is this many groups of `channels` stored values. */
    int channels;
    int picked;         /* If not 0, a group gives the values at this many `picks`. */
    int32_t *picks;
    bool mean;          /* A group gives its mean. With neither, a group is one value. */
    byte pad[LARGEST_VALUE];
    bool pads_with_edge;
} Layout;

bool layout_is_sound(const Layout *layout);
bool is_plain(const Layout *layout);
int64_t group_size(const Layout *layout);
void convert(const Layout *layout, const byte *stored, byte *out, int64_t groups);
const char *choose_instructions(void);
/* Whether AVX2 and BMI2 may be used. Tests turn them off by setting SEQCHUNK_PORTABLE. */
extern bool has_avx2;

/* files.c */

typedef struct {
    char path[4096];
    int64_t size, time;
} File;

typedef struct {
    int fd;
    int slot;    /* Among those kept open, or -1. */
    bool reused;
} Descriptor;

void files_set_up(void);
void files_set_budget(void);
void files_close_idle(void);
int file_open(const File *file, bool keep, Descriptor *opened);
void file_close(const Descriptor *opened, bool forget);

/* extent.c */

enum { IN_FILE, IN_MEMORY, OFFSET, COUNT, LAYOUT, PLACE, WIDTH, BEFORE, REPEATS, COLUMNS };

typedef struct {
    int64_t extents, layout_count, file_count, memory_count;
    const int64_t *columns;
    int32_t *status;
    Layout *layouts;
    Bytes paths;
    const int64_t *path_edges, *file_sizes, *file_times;
    Bytes *memories;
    bool decodes; /* Whether the rows are decodes, and not extents. Only those have what follows. */
    const int64_t *memory_starts;
    int64_t *details;
    int64_t filter_count;
    struct Filter *filters;
} Table;

/* Some extents of a table, with the output that they write to. */
typedef struct {
    const Table *table;
    int64_t first, stop;
    Bytes out;
} Part;

int64_t execute(const Part *part, bool keep_files);

/* input.c */

typedef int FileWork(int fd, void *argument);

int look_up(const Table *table, int64_t number, File *file);
int check_file(const File *file);
int with_file(const File *file, bool keep, FileWork *work, void *argument);
int read_all(int fd, byte *out, int64_t size, int64_t offset);

/* decode.c */

enum { DECODE_COLUMNS = 16 };

int decode_one(const Table *table, int64_t number, Bytes out, bool keep_files);

/* pool.c */

enum { MOST_THREADS = 1024 };

typedef struct Job {
    Part *parts;
    int64_t part_count;
    bool is_load;           /* Otherwise it is a fill, which waits for the loads before it. */
    int64_t loads_before;   /* Of all that the pool was given. This is its place in the queue. */
    int64_t part, extent;   /* The first that no thread has taken. */
    int64_t busy, failed;
    struct Job *next;
} Job;

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t work_came, job_ended;
    Job *queue;             /* The jobs that have not ended, the most urgent first. */
    bool closed;
    int thread_count;
    pthread_t threads[MOST_THREADS];
} Pool;

void pool_init(Pool *pool);
void pool_grow(Pool *pool, int threads);
void pool_submit(Pool *pool, Job *job);
bool pool_has_ended(Pool *pool, const Job *job);
bool pool_wait(Pool *pool, Job *job, double seconds, bool helps);
void pool_cancel(Pool *pool, Job *job);
void pool_close(Pool *pool);

#pragma GCC visibility pop

#endif
