/* A libFuzzer target for the FLAC decoder. From the root of the repository:
 *
 *   clang -O2 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
 *       -DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION -I seqchunk/core/c \
 *       tests/core/fuzz_flac.c seqchunk/core/c/flac*.c -o /tmp/fuzz_flac
 *   python -m tests.core.flac_streams /tmp/seeds
 *   /tmp/fuzz_flac -max_total_time=600 -timeout=5 -malloc_limit_mb=64 /tmp/seeds
 *
 * The definition lets it past the CRCs, and narrows the scan around damage to suit small files.
 * Each input is probed and decoded with both sets of instructions, which must agree. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "flac.h"

/* The decoder ignores the stream info's MD5, so its bytes choose the span. */
enum { MD5_START = 26, MD5_END = 42, MOST_FRAMES = 1 << 15, LENGTH_OF_A_PIPE = 1000 };

bool has_avx2;

int input_read(Input *input, int64_t position, int64_t count, byte *out)
{
    assert(fits(position, count, 1, input->size));
    memcpy(out, input->pieces->data + position, count);
    return DONE;
}

static Span choose_span(const FlacFacts *facts, const byte *choices)
{
    Span span = {.length = facts->length, .rate = facts->rate, .channels = facts->channels};
    span.is_int16 = facts->bits == 16 && choices[0] & 1;
    span.start = (int64_t)flac_number_at(choices + 1, 5) % span.length;
    span.count = least(span.length - span.start, MOST_FRAMES - flac_number_at(choices + 6, 2) / 2);
    return span;
}

static void decode_twice(Input *input, Span span)
{
    size_t size = span.count * span.channels * (span.is_int16 ? sizeof(int16_t) : sizeof(float));
    Span spans[2] = {span, span};
    int statuses[2];
    for (int form = 0; form < 2; form++) {
#ifdef __x86_64__
        has_avx2 = form && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
#endif
        spans[form].out = calloc(size, 1);
        statuses[form] = flac_decode(input, &spans[form]);
    }
    assert(statuses[0] == DONE || statuses[0] == DECLINED || statuses[0] == DAMAGED);
    assert(statuses[0] == statuses[1] && !memcmp(spans[0].out, spans[1].out, size));
    if (statuses[0] == DAMAGED)
        assert(spans[0].damaged_from == spans[1].damaged_from
               && spans[0].damaged_from < span.start + span.count);
    free(spans[0].out);
    free(spans[1].out);
}

int LLVMFuzzerTestOneInput(const byte *data, size_t size)
{
    Bytes file = {(byte *)data, (int64_t)size};
    Input input = {.size = file.size, .pieces = &file, .piece_count = 1};
    /* A server and a local file are read in different steps. */
    input.fd = size >= MD5_END && data[MD5_START] & 2 ? -1 : 0;
    FlacFacts facts;
    int status = flac_probe(&input, &facts);
    assert(status == DONE || status == DECLINED);
    if (facts.rate && !facts.length)
        facts.length = LENGTH_OF_A_PIPE;
    if (facts.length)
        decode_twice(&input, choose_span(&facts, data + MD5_START));
    return 0;
}
