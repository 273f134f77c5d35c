/* Finds the packet that holds a frame, by the numbers in the packets' heads. */
#include <stdlib.h>
#include <string.h>

#include "flac.h"

/* Where loudness is very uneven, guesses approach slowly. After so many, every other one halves. */
enum { TRUSTED_GUESSES = 6 };
/* A read from a server costs about the same for any size up to `SMALLEST_FETCH`. */
enum { SMALLEST_READ = 1 << 12, SMALLEST_FETCH = 1 << 16, LARGEST_SCAN = 1 << 23 };
/* At least so many bytes are scanned on each side of a place at which a search went wrong. */
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
enum { SMALLEST_REACH = 1 << 8 };
#else
enum { SMALLEST_REACH = 1 << 20 };
#endif

/* A frame, and about the byte at which it is stored. */
typedef struct {
    int64_t frame, byte;
} Point;

static double bytes_per_frame(Point low, Point high)
{
    return (double)(high.byte - low.byte) / (double)most(high.frame - low.frame, 1);
}

static Point file_start(const Stream *stream) { return (Point){0, stream->audio_start}; }
static Point file_end(const Stream *stream)
{
    return (Point){stream->facts.length, stream->input->size};
}

/* Gives the bytes that so many frames take on average. */
int64_t flac_bytes_for(const Stream *stream, int64_t frames)
{
    frames = least(frames, stream->facts.length);
    return (int64_t)(bytes_per_frame(file_start(stream), file_end(stream)) * (double)frames);
}

/* Narrows the two points down to those of the seek table, if the window still holds it. The table
 * may lie, so it serves for the first guess alone. */
static void consult_table(const Stream *stream, int64_t frame, Point *low, Point *high)
{
    if (stream->table_start < stream->start)
        return;
    int64_t stop = least(stream->table_start + stream->table_size, stream->stop);
    for (int64_t at = stream->table_start; at + SEEK_POINT_BYTES <= stop; at += SEEK_POINT_BYTES) {
        uint64_t first = flac_number_at(flac_bytes_at(stream, at), 8);
        uint64_t offset = flac_number_at(flac_bytes_at(stream, at + 8), 8);
        uint64_t high_offset = (uint64_t)(high->byte - stream->audio_start);
        if (first >= (uint64_t)high->frame || offset >= high_offset)
            return;
        Point point = {(int64_t)first, stream->audio_start + (int64_t)offset};
        if (point.frame > frame)
            *high = point;
        else
            *low = point;
    }
}

/* Moves `position` to the next head of this stream that starts before `stop`, or gives DAMAGED.
 * Reads have `step` bytes at first, and grow. */
static int next_head(Stream *stream, int64_t *position, int64_t stop, int64_t *step, Head *head)
{
    while (*position < stop) {
        int64_t read_up_to = stream->stop;
        int64_t wished = least(*step, stop - *position + LONGEST_HEAD);
        int status = flac_cover(stream, *position, LONGEST_HEAD, wished);
        if (status != DONE)
            return status;
        if (stream->stop != read_up_to)
            *step = least(2 * *step, LARGEST_SCAN);
        const byte *here = flac_bytes_at(stream, *position);
        if (flac_read_head(stream, *position, head) && !head->is_foreign)
            return DONE;
        int64_t count = least(stop, stream->stop) - *position;
        const byte *sync = memchr(here + 1, 0xFF, count - 1);
        *position += sync ? sync - here : count;
    }
    return DAMAGED;
}

/* Gives a byte a little before the packet that holds the frame, if the bytes are spread evenly. */
static int64_t interpolate(int64_t frame, int margin, Point low, Point high)
{
    int64_t frames_ahead = most(frame - margin - low.frame, 0);
    return low.byte + (int64_t)(bytes_per_frame(low, high) * (double)frames_ahead);
}

/* Finds a head that claims to hold the frame, in a few reads. The packet starts between two points,
 * and each guess moves one of them. Audio that looks like a head and packets that are out of place
 * can mislead it, so that it gives a false head, or DAMAGED and the place at which it ended. */
int flac_search(Stream *stream, int64_t frame, int64_t *position)
{
    Point low = file_start(stream);
    Point high = file_end(stream);
    int length = stream->fixed_length ? stream->fixed_length : SMALLEST_READ;
    int64_t smallest = stream->input->fd < 0 ? SMALLEST_FETCH : SMALLEST_READ;
    int64_t first_step = least(flac_bytes_for(stream, 3 * length) + smallest, LARGEST_SCAN);
    for (int64_t guesses = 0; low.byte < high.byte; guesses++) {
        Point near_low = low;
        Point near_high = high;
        if (guesses == 0)
            consult_table(stream, frame, &near_low, &near_high);
        int64_t guess = interpolate(frame, 2 * length, near_low, near_high);
        if (guesses > TRUSTED_GUESSES && guesses % 2)
            guess = low.byte + (high.byte - low.byte) / 2;
        guess = most(least(guess, high.byte - 1), low.byte);

        int64_t step = first_step;
        int status;
        Head head;
        for (*position = guess;; ++*position) {
            status = next_head(stream, position, high.byte, &step, &head);
            if (status != DONE || (head.first >= low.frame && head.first < high.frame))
                break;
        }
        if (status == DAMAGED)
            high.byte = guess;
        else if (status != DONE || holds(&head, frame))
            return status;
        else if (head.first > frame)
            high = (Point){head.first, guess};
        else
            low = (Point){head.first, *position + 1};
    }
    *position = low.byte;
    return DAMAGED;
}

/* Finds the first head between two bytes that claims to hold the frame, by reading them all. */
int flac_scan(Stream *stream, int64_t frame, int64_t *position, int64_t stop)
{
    for (int64_t step = SMALLEST_FETCH;; ++*position) {
        Head head;
        int status = next_head(stream, position, stop, &step, &head);
        if (status != DONE || holds(&head, frame))
            return status;
    }
}

/* Gives DONE if the next packet from a byte on is near the frame, and on the expected side of it.
 * It counts only if another follows it, since two numbers in a row are no accident. */
static int check_edge(Stream *stream, int64_t frame, int64_t position, int64_t reach, bool is_after)
{
    int64_t stop = least(position + reach, stream->input->size);
    int64_t step = SMALLEST_FETCH;
    Head heads[2];
    for (int n = 0; n < 2; n++, position++) {
        int status = next_head(stream, &position, stop, &step, &heads[n]);
        if (status != DONE)
            return status;
    }
    bool is_followed = heads[0].first + heads[0].length == heads[1].first;
    bool is_near = flac_bytes_for(stream, llabs(heads[0].first - frame)) <= 2 * reach;
    return is_followed && is_near && (heads[0].first > frame) == is_after ? DONE : DAMAGED;
}

/* Widens a place at which a search went wrong to a range whose edges have the frame between them.
 * It grows with the damage, or with how far the search was misled, and not with the file. */
int flac_surround(Stream *stream, int64_t frame, int64_t place, int64_t *start, int64_t *stop)
{
    for (int64_t reach = SMALLEST_REACH;; reach *= 2) {
        *start = most(place - reach, stream->audio_start);
        *stop = least(place + reach, stream->input->size);
        int status = DONE;
        if (*start > stream->audio_start)
            status = check_edge(stream, frame, *start, reach, false);
        if (status == DONE && *stop < stream->input->size)
            status = check_edge(stream, frame, *stop, reach, true);
        if (status != DAMAGED)
            return status;
    }
}
