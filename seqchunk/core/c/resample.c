/* Resamples tile by tile. See Note [Tiles] in ../filters.py. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "resample.h"

/* Longer runs would be converted with stores that pass by the cache. */
enum { CONVERTED_GROUPS = 2040 };
enum { CACHE_LINE = 64, FLOATS_IN_A_LINE = CACHE_LINE / sizeof(float) };
/* Positions below this can be multiplied by a window's size. */
static const int64_t LAST_FRAME = 1LL << 42;

static int64_t least(int64_t one, int64_t other) { return one < other ? one : other; }
static int64_t most(int64_t one, int64_t other) { return one > other ? one : other; }
static int64_t size_of_floats(int64_t count) { return count * (int64_t)sizeof(float); }

/* The frames that a window has between its margins. A tile has two windows. */
static int64_t hop(const Side *side) { return side->window.size - 2 * (int64_t)side->margin; }

static int64_t shorter_window(const Filter *filter)
{
    return least(filter->in.window.size, filter->out.window.size);
}

static bool side_is_sound(const Side *side)
{
    return transform_is_sound(&side->window) && side->margin >= 0 && side->irregular >= 0
        && side->irregular < hop(side);
}

bool filter_is_sound(const Filter *filter)
{
    int64_t corrections = (int64_t)filter->in.irregular * filter->out.irregular;
    return side_is_sound(&filter->in) && side_is_sound(&filter->out)
        && filter->gains.size == size_of_floats(shorter_window(filter))
        && filter->corrections.size == size_of_floats(corrections);
}

/* The work on one span */

typedef struct {
    const Filter *filter;
    const Layout *layout;
    const Frames *stored, *wanted;
    int64_t channels;
    float *samples;     /* One channel of a tile's old frames, with the margins. */
    float *interleaved; /* Its stored frames, where there are several channels. */
    Signal rooms[2];
} Work;

static int64_t old_frames_of_a_tile(const Filter *filter)
{
    return filter->in.window.size + hop(&filter->in);
}

/* Converts so many stored frames, from a position in the recording. */
static void convert_frames(const Work *work, int64_t start, int64_t count, float *out)
{
    const Layout *layout = work->layout;
    int64_t skipped = (start - work->stored->start) * layout->groups;
    int64_t groups = count * layout->groups;
    int64_t stored_size = layout->channels * layout->stored_size;
    for (int64_t group = 0; group < groups; group += CONVERTED_GROUPS)
        convert(layout, (const byte *)work->stored->data + (skipped + group) * stored_size,
                (byte *)out + group * group_size(layout), least(groups - group, CONVERTED_GROUPS));
}

static void copy_floats(float *restrict out, int64_t out_step, const float *restrict in,
                        int64_t in_step, int64_t count)
{
    if (out_step == 1 && in_step == 1)
        memcpy(out, in, size_of_floats(count));
    else if (out_step == 1 && in_step == 2) /* With a constant step, the loop is vectorised. */
        for (int64_t n = 0; n < count; n++)
            out[n] = in[2 * n];
    else
        for (int64_t n = 0; n < count; n++)
            out[n * out_step] = in[n * in_step];
}

/* Carries one part of a spectrum over to the new window. The negative frequencies come last. */
static void apply_gains(const Filter *filter, const float *restrict in, float *restrict out)
{
    const float *gains = (const float *)filter->gains.data;
    int64_t half = shorter_window(filter) / 2;
    for (int64_t n = 0; n < half; n++)
        out[n] = in[n] * gains[n];
    memset(out + half, 0, size_of_floats(filter->out.window.size - 2 * half));
    in += filter->in.window.size - half;
    out += filter->out.window.size - half;
    for (int64_t n = 0; n < half; n++)
        out[n] = in[n] * gains[half + n];
}

static Signal swapped(Signal signal) { return (Signal){signal.imaginary, signal.real}; }

/* Resamples `samples`. The first window is a signal's real part, and the second its imaginary. */
static Signal filter_windows(const Work *work)
{
    const Filter *filter = work->filter;
    Signal windows = {work->samples, work->samples + hop(&filter->in)};
    Signal spectrum = fourier(&filter->in.window, windows, work->rooms[0], work->rooms[1]);
    Signal filtered = work->rooms[spectrum.real == work->rooms[0].real];
    apply_gains(filter, spectrum.real, filtered.real);
    apply_gains(filter, spectrum.imaginary, filtered.imaginary);
    /* With its parts swapped before and after, the transform is its own inverse. */
    return swapped(fourier(&filter->out.window, swapped(filtered), spectrum, filtered));
}

static void correct_start(const Filter *filter, const float *restrict in, float *restrict out)
{
    const float *corrections = (const float *)filter->corrections.data;
    for (int old_frame = 0; old_frame < filter->in.irregular; old_frame++)
        for (int new_frame = 0; new_frame < filter->out.irregular; new_frame++)
            out[new_frame] += in[old_frame] * *corrections++;
}

/* Writes what is wanted of one channel of a hop, which begins at the new frame `start`. */
static void store_hop(const Work *work, int64_t start, int64_t channel, const float *samples)
{
    const Frames *wanted = work->wanted;
    int64_t first = most(start, wanted->start);
    int64_t stop = least(start + hop(&work->filter->out), wanted->start + wanted->count);
    if (first < stop)
        copy_floats((float *)wanted->data + (first - wanted->start) * work->channels + channel,
                    work->channels, samples + (first - start), 1, stop - first);
}

static void resample_tile(const Work *work, int64_t tile)
{
    const Filter *filter = work->filter;
    const Frames *stored = work->stored;
    int64_t start = tile * 2 * hop(&filter->in) - filter->in.margin;
    int64_t count = old_frames_of_a_tile(filter);
    int64_t first = least(most(stored->start - start, 0), count);
    int64_t stop = least(most(stored->start + stored->count - start, first), count);
    memset(work->samples, 0, size_of_floats(first));
    memset(work->samples + stop, 0, size_of_floats(count - stop));
    bool is_mono = work->channels == 1;
    float *converted = is_mono ? work->samples + first : work->interleaved;
    if (first < stop)
        convert_frames(work, start + first, stop - first, converted);
    for (int64_t channel = 0; channel < work->channels; channel++) {
        if (!is_mono)
            copy_floats(work->samples + first, 1, work->interleaved + channel, work->channels,
                        stop - first);
        Signal windows = filter_windows(work);
        float *first_hop = windows.real + filter->out.margin;
        float *second_hop = windows.imaginary + filter->out.margin;
        if (tile == 0)
            correct_start(filter, work->samples + filter->in.margin, first_hop);
        store_hop(work, 2 * tile * hop(&filter->out), channel, first_hop);
        store_hop(work, (2 * tile + 1) * hop(&filter->out), channel, second_hop);
    }
}

/* Gives the memory, which the caller frees, or NULL. */
static float *allocate_scratch(Work *work)
{
    const Filter *filter = work->filter;
    int64_t longer = most(filter->in.window.size, filter->out.window.size);
    int64_t part = (longer / FLOATS_IN_A_LINE + 1) * FLOATS_IN_A_LINE;
    int64_t samples = old_frames_of_a_tile(filter);
    int64_t interleaved = (least(samples, work->stored->count) + 1) * work->channels;
    void *memory;
    if (posix_memalign(&memory, CACHE_LINE, size_of_floats(4 * part + samples + interleaved)))
        return NULL;
    float *floats = memory;
    work->rooms[0] = (Signal){floats, floats + part};
    work->rooms[1] = (Signal){floats + 2 * part, floats + 3 * part};
    work->samples = floats + 4 * part;
    work->interleaved = work->samples + samples;
    return floats;
}

static bool is_in_range(const Frames *frames)
{
    return frames->start >= 0 && frames->count >= 0 && frames->count <= LAST_FRAME - frames->start;
}

int resample(const Filter *filter, const Layout *layout, const Frames *stored, const Frames *wanted)
{
    if (layout->size != sizeof(float) || !is_in_range(stored) || !is_in_range(wanted))
        return OUT_OF_BOUNDS;
    if (!wanted->count)
        return DONE;
    Work work = {.filter = filter, .layout = layout, .stored = stored, .wanted = wanted};
    work.channels = layout->groups * (layout->picked ? layout->picked : 1);
    float *scratch = allocate_scratch(&work);
    if (!scratch)
        return ENOMEM;
    int64_t tile_size = 2 * hop(&filter->out);
    int64_t stop = wanted->start + wanted->count;
    for (int64_t tile = wanted->start / tile_size; tile * tile_size < stop; tile++)
        resample_tile(&work, tile);
    free(scratch);
    return DONE;
}
