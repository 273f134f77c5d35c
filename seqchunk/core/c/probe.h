/* Looks at many files when a corpus is opened. ../probes.py describes the rows.
 *
 * Note [Plain files]
 * Python's probes say what a file holds, and what is wrong with it. The core answers for them only
 * where a file is so regular that they must agree, as with a WAV file that has a usual `fmt `
 * chunk, a `data` chunk of the size that it claims, and nothing else. It passes over any other
 * file, and any that it fails to read, without a verdict. */
#ifndef SEQCHUNK_PROBE_H
#define SEQCHUNK_PROBE_H

#include "decode.h"

#pragma GCC visibility push(hidden)

/* probe.c */

/* What `stat` says of a file. All is 0 unless it is a regular one. Times are in ns. */
typedef struct {
    int64_t size, modified, changed, inode;
} Facts;

/* A recording at `start` in a file, and its header. `coding` stays 0 unless it is plain. */
typedef struct {
    int64_t start, size, file_size, file_time;
    int64_t coding, bits, channels, rate, frames, offset;
} Probe;

enum { MOST_LISTED = 256, NAMES_BYTES = 1 << 15 };

/* The next files of a tar from `position` on, which is moved past them. */
typedef struct {
    int64_t file_size, file_time, position;
    int64_t is_plain, has_ended, count, name_bytes;
    int64_t spans[MOST_LISTED][2]; /* The start and the size of each. */
    char names[NAMES_BYTES];       /* Each ends with a zero byte. */
} Listing;

/* These fill in rows of `Facts`, of `Probe` and of `Listing`. */
enum { AT_FILES, AT_HEADERS, AT_TARS, LOOKS };

int64_t look_at_each(int look, Bytes paths, Bytes rows, double seconds);

enum { WINDOW_BYTES = 4096 };

/* The bytes of a recording that were read last, since a header is parsed in many small steps. */
typedef struct {
    Input *input;
    int64_t start, size;
    byte data[WINDOW_BYTES];
} Window;

/* Gives these bytes until the next call, or NULL if they cannot be had. */
const byte *peek(Window *window, int64_t position, int64_t count);

/* probe_wav.c and probe_tar.c. Unless they find the file plain, what they leave means nothing. */

bool probe_wav(Window *window, Probe *probe);
bool probe_tar(Window *window, Listing *listing);

#pragma GCC visibility pop

#endif
