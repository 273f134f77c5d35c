/* Resampling. ../filters.py measures the filters, and explains them in Note [Tiles]. */
#ifndef SEQCHUNK_RESAMPLE_H
#define SEQCHUNK_RESAMPLE_H

#include "core.h"

#pragma GCC visibility push(hidden)

/* fourier.c */

enum { FIRST_RADIX = 8, LARGEST_RADIX = 7 };

/* A discrete Fourier transform. */
typedef struct {
    int size;
    /* Floats by part (real, imaginary), by k from 0 to 8, and by n below size / 8: those of
     * exp(-2 pi i k n / size). */
    Bytes roots;
} Transform;

typedef struct {
    float *real, *imaginary;
} Signal;

/* The factor of `size` that the next pass takes out. */
int radix_for(int size);
bool transform_is_sound(const Transform *transform);
/* Gives the spectrum of `in`, which lies in one of the two rooms. `in` may be the second. */
Signal fourier(const Transform *transform, Signal in, Signal first_room, Signal second_room);
Signal fourier_with_avx2(const Transform *transform, Signal in, Signal room, Signal other_room);

/* resample.c */

/* A tile at one of the two rates. */
typedef struct {
    Transform window;
    int margin;    /* The frames at each end of a window that only lead in or out. */
    int irregular; /* The frames at a recording's start that `corrections` is about. */
} Side;

typedef struct Filter {
    Side in, out;
    Bytes gains;       /* A float for each frequency of the shorter window. */
    Bytes corrections; /* Floats: what each irregular old frame adds to each irregular new one. */
} Filter;

/* Some consecutive frames of a recording. */
typedef struct {
    void *data;
    int64_t start, count;
} Frames;

bool filter_is_sound(const Filter *filter);

/* Computes the `wanted` frames as floats, from the channels that `layout` takes of the `stored`
 * ones. All other frames count as silence. Gives DONE, OUT_OF_BOUNDS or ENOMEM. */
int resample(const Filter *filter, const Layout *layout, const Frames *stored,
             const Frames *wanted);

#pragma GCC visibility pop

#endif
