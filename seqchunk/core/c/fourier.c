/* The Fourier transform with vectors of the size that SSE2 and NEON have. */
#include "resample.h"

#define INLINE static inline __attribute__((always_inline))

enum { LANES = 4 };
typedef float Vector __attribute__((vector_size(LANES * sizeof(float))));

INLINE void transpose(Vector *rows)
{
    /* Interleaving twice transposes, and takes few instructions. */
    for (int round = 0; round < 2; round++) {
        Vector first = rows[0], second = rows[1], third = rows[2], fourth = rows[3];
        rows[0] = (Vector){first[0], third[0], first[1], third[1]};
        rows[1] = (Vector){first[2], third[2], first[3], third[3]};
        rows[2] = (Vector){second[0], fourth[0], second[1], fourth[1]};
        rows[3] = (Vector){second[2], fourth[2], second[3], fourth[3]};
    }
}

#include "fourier.h"

enum { SMALLEST_SIZE = 64, LARGEST_SIZE = 1 << 20 };

int radix_for(int size)
{
    if (size % 2 == 0)
        return size % 4 ? 2 : 4;
    int radix = 3;
    while (size % radix)
        radix += 2;
    return radix;
}

bool transform_is_sound(const Transform *transform)
{
    int size = transform->size;
    if (size < SMALLEST_SIZE || size > LARGEST_SIZE || size % FIRST_RADIX)
        return false;
    for (int left = size / FIRST_RADIX; left > 1; left /= radix_for(left))
        if (radix_for(left) > LARGEST_RADIX)
            return false;
    int64_t roots = (FIRST_RADIX + 1) * (size / FIRST_RADIX);
    return transform->roots.size == 2 * roots * (int64_t)sizeof(float);
}

Signal fourier(const Transform *transform, Signal in, Signal first_room, Signal second_room)
{
#ifdef __x86_64__
    if (has_avx2)
        return fourier_with_avx2(transform, in, first_room, second_room);
#endif
    return all_passes(transform, in, first_room, second_room);
}
