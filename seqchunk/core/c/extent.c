/* One extent: check its bounds, read it, convert it, and fill up its row. */
#include <string.h>

#include "core.h"

/* Stored frames wait for their conversion in runs of this size, which stay in the cache. */
enum { SCRATCH_BYTES = 1 << 16 };
enum { PREFETCHED_AHEAD = 8, PREFETCHED_BYTES = 512 };

typedef struct {
    const Layout *layout;
    int64_t offset, groups;
    byte *out;
} Read;

static int read_groups(int fd, void *argument)
{
    const Read *read = argument;
    const Layout *layout = read->layout;
    int64_t offset = read->offset, groups = read->groups;
    byte *out = read->out;
    int64_t stored = layout->channels * layout->stored_size, step = SCRATCH_BYTES / stored;
    if (layout->conversion == COPY && is_plain(layout))
        return read_all(fd, out, groups * stored, offset);
    _Alignas(64) byte scratch[SCRATCH_BYTES];
    for (int64_t first = 0; first < groups; first += step) {
        int64_t count = groups - first < step ? groups - first : step;
        int status = read_all(fd, scratch, count * stored, offset + first * stored);
        if (status != DONE)
            return status;
        convert(layout, scratch, out + first * group_size(layout), count);
    }
    return DONE;
}

/* Repeats the first `done` bytes until there are `size`. */
static void repeat(byte *out, int64_t done, int64_t size)
{
    while (done < size) {
        int64_t more = done < size - done ? done : size - done;
        memcpy(out + done, out, more);
        done += more;
    }
}

/* `edge` is the nearest real frame, or NULL if there is none. */
static void pad(const Layout *layout, byte *out, int64_t size, const byte *edge, int64_t frame)
{
    bool with_edge = edge && layout->pads_with_edge;
    if (size > 0) {
        memcpy(out, with_edge ? edge : layout->pad, with_edge ? frame : layout->size);
        repeat(out, with_edge ? frame : layout->size, size);
    }
}

static int execute_one(const Table *table, int64_t number, Bytes out, bool keep_files)
{
    int64_t extent[COLUMNS]; /* A copy, so that what was checked is what is used. */
    for (int column = 0; column < COLUMNS; column++)
        extent[column] = table->columns[column * table->extents + number];
    int64_t offset = extent[OFFSET], count = extent[COUNT], width = extent[WIDTH];
    int64_t before = extent[BEFORE];
    if (extent[LAYOUT] < 0 || extent[LAYOUT] >= table->layout_count || offset < 0 || count < 0)
        return OUT_OF_BOUNDS;
    const Layout *layout = &table->layouts[extent[LAYOUT]];
    int64_t stored = layout->groups * layout->channels * layout->stored_size;
    int64_t frame = layout->groups * group_size(layout);
    if (!fits(before, count, 1, width) || !fits(extent[PLACE], width, frame, out.size))
        return OUT_OF_BOUNDS;
    byte *row = out.data + extent[PLACE], *real = row + before * frame;
    if (extent[PLACE] % layout->size || (width && layout->size == 4 && (uintptr_t)row % 4))
        return OUT_OF_BOUNDS;

    if (extent[IN_FILE] != -1) {
        File file;
        int status = look_up(table, extent[IN_FILE], &file);
        if (status == DONE && !fits(offset, count, stored, file.size))
            status = OUT_OF_BOUNDS;
        Read read = {layout, offset, status == DONE ? count * layout->groups : 0, real};
        if (status == DONE)
            status = count ? with_file(&file, keep_files, read_groups, &read) : check_file(&file);
        if (status != DONE)
            return status;
    } else if (count) {
        int64_t memory = extent[IN_MEMORY];
        if (memory < 0 || memory >= table->memory_count
            || !fits(offset, count, stored, table->memories[memory].size))
            return OUT_OF_BOUNDS;
        convert(layout, table->memories[memory].data + offset, real, count * layout->groups);
    }

    byte *end = real + count * frame;
    pad(layout, row, before * frame, count ? real : NULL, frame);
    if (count && extent[REPEATS])
        repeat(real, count * frame, (width - before) * frame);
    else
        pad(layout, end, (width - before - count) * frame, count ? end - frame : NULL, frame);
    return DONE;
}

/* Tiny rows lie all over a buffer, and each would wait for memory. Unless this is inlined, GCC
 * finds that it has no effect, and leaves it out. */
__attribute__((always_inline))
static inline void prefetch(const Table *table, int64_t number)
{
    int64_t memory = table->columns[IN_MEMORY * table->extents + number];
    int64_t offset = table->columns[OFFSET * table->extents + number];
    if (memory < 0 || memory >= table->memory_count
        || !fits(offset, 1, PREFETCHED_BYTES, table->memories[memory].size))
        return;
    for (int line = 0; line < PREFETCHED_BYTES; line += 64)
        __builtin_prefetch(table->memories[memory].data + offset + line);
}

/* Gives the number of extents that failed. */
int64_t execute(const Part *part, bool keep_files)
{
    int64_t failed = 0;
    for (int64_t number = part->first; number < part->stop; number++) {
        int status;
        if (part->table->decodes) {
            status = decode_one(part->table, number, part->out, keep_files);
        } else {
            if (number + PREFETCHED_AHEAD < part->stop)
                prefetch(part->table, number + PREFETCHED_AHEAD);
            status = execute_one(part->table, number, part->out, keep_files);
        }
        part->table->status[number] = status;
        failed += status != DONE;
    }
    return failed;
}
