/* The Fourier transform with AVX2's vectors. */
#include "resample.h"

#ifdef __x86_64__
#include <immintrin.h>

#define INLINE static inline __attribute__((always_inline, target("avx2")))

enum { LANES = 8 };
typedef __m256 Vector;

INLINE void transpose(Vector *rows)
{
    /* Interleaving twice transposes each quarter of the square. */
    Vector quarters[LANES];
    for (int top = 0; top < LANES; top += 4) {
        Vector even_low = _mm256_unpacklo_ps(rows[top], rows[top + 2]);
        Vector even_high = _mm256_unpackhi_ps(rows[top], rows[top + 2]);
        Vector odd_low = _mm256_unpacklo_ps(rows[top + 1], rows[top + 3]);
        Vector odd_high = _mm256_unpackhi_ps(rows[top + 1], rows[top + 3]);
        quarters[top] = _mm256_unpacklo_ps(even_low, odd_low);
        quarters[top + 1] = _mm256_unpackhi_ps(even_low, odd_low);
        quarters[top + 2] = _mm256_unpacklo_ps(even_high, odd_high);
        quarters[top + 3] = _mm256_unpackhi_ps(even_high, odd_high);
    }
    enum { LOW_HALVES = 0x20, HIGH_HALVES = 0x31 };
    for (int n = 0; n < 4; n++) {
        rows[n] = _mm256_permute2f128_ps(quarters[n], quarters[n + 4], LOW_HALVES);
        rows[n + 4] = _mm256_permute2f128_ps(quarters[n], quarters[n + 4], HIGH_HALVES);
    }
}

#include "fourier.h"

__attribute__((target("avx2")))
Signal fourier_with_avx2(const Transform *transform, Signal in, Signal room, Signal other_room)
{
    return all_passes(transform, in, room, other_room);
}
#endif
