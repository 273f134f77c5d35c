/* What the decoders share. ../decodes.py describes the table that they work from. They read
 * strangers' files, so they trust no number in one, and they know neither Python nor the pool. */
#ifndef SEQCHUNK_DECODE_H
#define SEQCHUNK_DECODE_H

#include "core.h"

#pragma GCC visibility push(hidden)

/* input.c */

/* The bytes of one recording. They are a range of an open file or, if `fd` is -1, of a file of
 * which only some pieces have been fetched. */
typedef struct {
    int64_t start, size;
    int fd;
    int64_t piece_count;
    const Bytes *pieces;
    const int64_t *piece_starts;
    int64_t missing_start, missing_stop; /* What to fetch, after a read that gave MISSING. */
} Input;

/* Reads exactly `count` bytes from a position in the recording, and gives a status. */
int input_read(Input *input, int64_t position, int64_t count, byte *out);

/* The codecs */

/* Frames that are wanted from a recording. They lie within its `length`, and there is one at least. */
typedef struct {
    int64_t length, rate; /* These and `channels` were read from its header when it was opened. */
    int channels;
    bool is_int16;        /* Otherwise the samples are floats. */
    int64_t start, count;
    /* Where a long recording cannot be searched, its index gives the bytes that hold the span with
     * its run-up, and the time at the first of them. Without an index, all three are 0. */
    int64_t from_byte, to_byte, mark;
    /* Room for `count` frames of `channels` samples. Other threads may read it meanwhile, so it
     * gets nothing but final values. */
    void *out;
    int64_t damaged_from; /* The first frame that is lost, after DAMAGED. */
} Span;

/* A codec gives DONE, DECLINED, DAMAGED, ENOMEM, or the status of a read that failed. */
typedef int Codec(Input *input, Span *span);

Codec mp3_decode;

/* flac.c */

typedef struct {
    int64_t length, rate;
    int channels, bits;
} FlacFacts;

Codec flac_decode;

/* Gives DONE if a file has 8, 16 or 24 bits, and starts and ends as its stream info says. It gives
 * DECLINED for any other, which the probe in Python then judges. */
int flac_probe(Input *input, FlacFacts *facts);

/* sndfile.c */

void sndfile_set_up(uintptr_t open_virtual, uintptr_t readf_float, uintptr_t close);
bool sndfile_is_there(void);
/* Decodes a whole small file: throws `skip` frames away, and fills `span->out` with the next
 * `span->count`. It gives DONE, or DECLINED if the file is refused, ends early, or has another rate
 * or other channels than the span. */
int sndfile_decode(Bytes bytes, int64_t skip, const Span *span);

#pragma GCC visibility pop

#endif
