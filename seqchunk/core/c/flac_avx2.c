/* The inner loops of the FLAC decoder once more, for AVX2 and BMI2. */
#ifdef __x86_64__
#include <immintrin.h>

#define FOR_AVX2
#include "flac_predict.c"
#include "flac_subframes.c"
#endif
