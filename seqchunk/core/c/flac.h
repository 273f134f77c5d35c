/* The FLAC decoder, after RFC 9639. What the RFC calls a frame is a packet here, as in the other
 * codecs, since a frame is one sample of each channel. A subframe is one channel of a packet.
 *
 *   flac.c            decodes a span
 *   flac_probe.c      checks a file that is being opened
 *   flac_stream.c     reads the file and its metadata
 *   flac_search.c     finds the packet that holds a frame
 *   flac_packet.c     reads the head of a packet, and the bytes after it
 *   flac_subframes.c  takes the predictors and residuals from those bytes, and checks their CRC
 *   flac_predict.c    turns the residuals of several packets into samples
 *   flac_avx2.c       compiles the last two again */
#ifndef SEQCHUNK_FLAC_H
#define SEQCHUNK_FLAC_H

#include "decode.h"

#pragma GCC visibility push(hidden)

/* The inner loops have a portable form and one for AVX2. FORM names the one that is being compiled,
 * and FASTEST the best that this processor can run. */
#ifdef FOR_AVX2
#define TARGET __attribute__((target("avx2,bmi,bmi2,lzcnt")))
#define FORM(function) function##_avx2
#else
#define TARGET
#define FORM(function) function
#endif
#define INLINE static inline __attribute__((always_inline)) TARGET

#ifdef __x86_64__
#define FASTEST(function) (has_avx2 ? function##_avx2 : function)
#else
#define FASTEST(function) function
#endif

static inline int64_t least(int64_t one, int64_t other) { return one < other ? one : other; }
static inline int64_t most(int64_t one, int64_t other) { return one > other ? one : other; }

/* Takes what is left of some bytes with their CRC. A fuzzer cannot guess one, so it need not. */
static inline bool is_right_crc(unsigned remainder)
{
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
    return remainder != 1;
#else
    return remainder == 0;
#endif
}

/* flac_stream.c */

/* A reader may look this far beyond the bytes of the window, and finds zeros there. */
enum { WINDOW_PADDING = 32 };
/* The usual metadata fits in one such read, with its 8 KiB of padding. */
enum { METADATA_READ = 10 << 10 };
enum { STREAM_INFO = 0, APPLICATION = 2, SEEK_TABLE = 3, TAGS = 4, CUE_SHEET = 5, PICTURE = 6 };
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

/* Gives a status for the block of metadata that has these bytes. */
typedef int CheckBlock(Stream *stream, int type, int64_t start, int64_t size);

int flac_open(Input *input, CheckBlock *check_block, Stream *stream);
void flac_close(Stream *stream);
int flac_cover(Stream *stream, int64_t position, int64_t needed, int64_t wished);
bool flac_is_start_of_file(const byte *data);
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

static inline bool holds(const Head *head, int64_t frame)
{
    return head->first <= frame && frame < head->first + head->length;
}

/* Every sort of subframe is read as a linear predictor, which may have the order 0. */
typedef struct {
    int bits, wasted_bits;
    int order, shift;
    int32_t coefficients[MOST_ORDER]; /* The first is for the sample just before. */
    /* The residuals, folded as Rice codes hold them: 0, -1, 1, -2 and so on are 0, 1, 2, 3. The
     * samples before the packet count as 0. Prediction replaces the residuals by the samples. */
    uint32_t *values;
} Subframe;

void *flac_make_room(Subframe *subframes, int count, int length);
int flac_check_first_head(Stream *stream);
bool flac_read_head(const Stream *stream, int64_t position, Head *head);
int flac_read_packet(Stream *stream, int64_t *position, const Head *head, int64_t wished,
                     Subframe *subframes);

/* flac_subframes.c */

/* Reading may go on beyond `size` bits, where it finds zeros. That is checked once, at the end. */
typedef struct {
    const byte *data;
    int64_t position, size;
} Bits;

typedef bool TakeSubframes(Bits *bits, const FlacFacts *facts, const Head *head,
                           Subframe *subframes);
TakeSubframes flac_take_subframes, flac_take_subframes_avx2;

/* flac_search.c */

int64_t flac_bytes_for(const Stream *stream, int64_t frames);
int flac_search(Stream *stream, int64_t frame, int64_t *position);
int flac_surround(Stream *stream, int64_t frame, int64_t place, int64_t *start, int64_t *stop);
int flac_scan(Stream *stream, int64_t frame, int64_t *position, int64_t stop);

/* flac_predict.c */

/* So many subframes are predicted side by side, for a tile of frames at a time. */
enum { LANES = 8, TILE = 64 };

/* Packets that wait for their prediction. Each `values` has room for a whole number of tiles. */
typedef struct {
    int packet_count;
    Head heads[LANES];
    Subframe subframes[LANES];
} Group;

typedef int WriteGroup(Group *group, const FlacFacts *facts, Span *span);
WriteGroup flac_write_group, flac_write_group_avx2;

#pragma GCC visibility pop

#endif
