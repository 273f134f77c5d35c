/* The FLAC decoder, after RFC 9639. What the RFC calls a frame is a packet here, as in the other
 * codecs, since a frame is one sample of each channel. A subframe is one channel of a packet.
 *
 *   flac.c          decodes a span, and checks a file that is being opened
 *   flac_stream.c   reads the file and its metadata
 *   flac_search.c   finds the packet that holds a frame
 *   flac_packet.c   reads the bits of one packet, and checks its CRCs
 *   flac_predict.c  turns the residuals of several packets into samples */
#ifndef SEQCHUNK_FLAC_H
#define SEQCHUNK_FLAC_H

#include "decode.h"

#pragma GCC visibility push(hidden)

/* The inner loops are compiled twice: for any processor, and inside a function with this mark. */
#ifdef __x86_64__
#define WITH_AVX2 __attribute__((target("avx2,bmi,bmi2,lzcnt")))
#endif
#define INLINE static inline __attribute__((always_inline))

static inline int64_t least(int64_t one, int64_t other) { return one < other ? one : other; }
static inline int64_t most(int64_t one, int64_t other) { return one > other ? one : other; }

/* flac_stream.c */

/* A reader may look this far beyond the bytes of the window, and finds zeros there. */
enum { WINDOW_PADDING = 32 };
enum { SEEK_POINT_BYTES = 18 };

typedef struct {
    Input *input;
    FlacFacts facts;
    int fixed_length;        /* The frames in each packet but the last, or 0 if that varies. */
    int longest_packet;      /* In frames. */
    int64_t largest_packet;  /* In bytes, or 0 if the encoder did not say. */
    int64_t audio_start;
    int64_t table_start, table_size; /* The seek table, if there is one. */
    /* The window: the file's bytes from `start` to `stop`, which were read last. */
    byte *window;
    int64_t start, stop, capacity;
} Stream;

int flac_open(Input *input, bool is_strict, Stream *stream);
void flac_close(Stream *stream);
int flac_cover(Stream *stream, int64_t position, int64_t needed, int64_t wished);
uint64_t flac_number_at(const byte *data, int size);

static inline const byte *flac_bytes_at(const Stream *stream, int64_t position)
{
    return stream->window + (position - stream->start);
}

/* flac_packet.c */

enum { LONGEST_HEAD = 16, MOST_ORDER = 32 };
enum { LEFT_AND_SIDE = 8, SIDE_AND_RIGHT = 9, MID_AND_SIDE = 10 };

typedef struct {
    int64_t first;    /* The number of its first frame. */
    int length;       /* In frames. */
    int size;         /* The bytes of the head itself. */
    int stereo;       /* One of the three above, or less if the channels are independent. */
    bool is_foreign;  /* Its rate, bits, channels or length are not those of the stream. */
} Head;

/* Every sort of subframe is read as a linear predictor, which may have the order 0. */
typedef struct {
    int bits, wasted_bits;
    int order, shift;
    int32_t coefficients[MOST_ORDER]; /* The first is for the sample just before. */
    /* The residuals, folded as Rice codes hold them: 0, -1, 1, -2 and so on are 0, 1, 2, 3. The
     * samples before the packet count as 0. Prediction replaces the residuals by the samples. */
    uint32_t *values;
} Subframe;

bool flac_read_head(const Stream *stream, int64_t position, Head *head);
int flac_read_packet(Stream *stream, int64_t *position, const Head *head, int64_t wished,
                     Subframe *subframes);

/* flac_search.c */

int64_t flac_bytes_for(const Stream *stream, int64_t frames);
int flac_search(Stream *stream, int64_t frame, int64_t *position);
int flac_scan(Stream *stream, int64_t frame, int64_t *position);

/* flac_predict.c */

/* Subframes are predicted side by side, one in each lane of a vector, a tile of frames at a time. */
enum { LANES = 8, TILE = 64 };

/* Packets that wait for their prediction. Each `values` has room for a whole number of tiles. */
typedef struct {
    int packet_count;
    Head heads[LANES];
    Subframe subframes[LANES];
} Group;

int flac_write_group(Group *group, const FlacFacts *facts, Span *span);

#pragma GCC visibility pop

#endif
