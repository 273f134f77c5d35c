"""Writes FLAC that uses all of RFC 9639 and not only what encoders choose, and has it decoded."""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from seqchunk.core import decodes
from seqchunk.core.extents import DONE, MISSING
from seqchunk.core.fill import Executable
from seqchunk.core.layout import SEEK, Layout

FIXED = [[], [1], [2, -1], [3, -3, 1], [4, -6, 4, -1]]
BITS_CODES = {8: 1, 12: 2, 16: 4, 20: 5, 24: 6}


class Recording(NamedTuple):
    data: bytes
    samples: np.ndarray  # whole numbers, by frame and channel
    bits: int
    rate: int

    def expected(self, start, count):
        samples = self.samples[start : start + count]
        return samples if self.bits == 16 else samples / 2 ** (self.bits - 1)


class Result(NamedTuple):
    status: int
    samples: np.ndarray
    damaged_from: int
    fetches: list


def decode(recording, start, count, coding=None, from_a_server=False):
    """Has the core decode a span, with all bytes at hand or with only those that it asks for."""
    length, channels = recording.samples.shape
    coding = coding or ("<PCM_16" if recording.bits == 16 else "<FLOAT")
    layout = Layout(coding, (channels,), recording.rate, SEEK)
    data = np.frombuffer(recording.data, np.uint8)
    columns = decodes.new_columns(
        start=np.array([start]),
        count=np.array([count]),
        size=len(data),
        length=length,
        rate=recording.rate,
        codec=decodes.FLAC,
    )
    out = np.zeros((count, channels), layout.stored_dtype)
    fetches = [] if from_a_server else [(0, len(data))]
    while True:
        pieces = [data[first:stop] for first, stop in fetches]
        firsts = [first for first, _ in fetches]
        table = decodes.Decodes(
            columns, np.arange(1), [layout], memories=pieces, memory_starts=firsts
        )
        Executable(table).execute(0, 1, out)
        if table.status[0] != MISSING:
            return Result(int(table.status[0]), out, int(table.details[0, 0]), fetches)
        fetches.append(tuple(table.details[0].tolist()))


def spans_of(recording, rng, count):
    """Returns the whole, its two ends, and `count` spans between."""
    length = len(recording.samples)
    starts = rng.integers(0, length, count).tolist()
    between = [(start, int(rng.integers(1, min(length - start, 9000) + 1))) for start in starts]
    return [(0, length), (0, 1), (length - 1, 1), *between]


def assert_decodes(recording):
    for start, count in spans_of(recording, np.random.default_rng(0), 4):
        result = decode(recording, start, count)
        assert result.status == DONE
        assert np.array_equal(result.samples, recording.expected(start, count))


def _crc_table(polynomial, width):
    table = np.arange(256) << (width - 8)
    for _ in range(8):
        table = (table << 1) ^ (table >> (width - 1)) * polynomial
    return table.tolist()


CRC_TABLES = {8: _crc_table(0x107, 8), 16: _crc_table(0x18005, 16)}


def with_crc(data, width):
    table = CRC_TABLES[width]
    crc = 0
    for byte in data:
        crc = ((crc << 8) % (1 << width)) ^ table[(crc >> (width - 8)) ^ byte]
    return data + crc.to_bytes(width // 8, "big")


def field(value, width):
    return format(int(value) % (1 << width), f"0{width}b") if width else ""


def to_bytes(text):
    text += "0" * (-len(text) % 8)
    return int(text, 2).to_bytes(len(text) // 8, "big")


def coded_number(number):
    if number < 0x80:
        return field(number, 8)
    size = next(size for size in range(2, 8) if number < 1 << (5 * size + 1))
    text = field(number, 5 * size + 1)
    further = [text[at : at + 6] for at in range(7 - size, len(text), 6)]
    return "1" * size + "0" + text[: 7 - size] + "".join("10" + six for six in further)


def partition(rng, residuals, parameter_bits):
    folded = [2 * value if value >= 0 else -2 * value - 1 for value in residuals]
    width = max(folded, default=0).bit_length()
    # With too few low bits, the unary parts run over several loads.
    low_bits = max(width - int(rng.choice([0, 1, 2, 2, 3, 4, 8])), 0)
    escape = (1 << parameter_bits) - 1
    if low_bits >= escape or rng.random() < 0.15:
        plain = [field(value, width) for value in residuals]
        return field(escape, parameter_bits) + field(width, 5) + "".join(plain)
    codes = ["0" * (value >> low_bits) + "1" + field(value, low_bits) for value in folded]
    return field(low_bits, parameter_bits) + "".join(codes)


def predicted(rng, samples, bits):
    """Returns the type and the body of a subframe, or None if its residuals are too large."""
    length = len(samples)
    if rng.random() < 0.3:
        coefficients = FIXED[rng.integers(min(4, length) + 1)]
        kind = 8 + len(coefficients)
        shift = 0
        predictor = ""
    else:
        order = min(int(rng.choice([1, 4, 5, 8, 9, 12, 13, 32])), length)
        precision = int(rng.choice([1, 7, 12, 15, 15]))
        limit = 1 << (precision - 1)
        coefficients = rng.integers(-2 * limit, 2 * limit, order).clip(-limit, limit - 1).tolist()
        kind = 31 + order
        shift = int(rng.integers(max(precision - 9, 0), 16))
        predictor = field(precision - 1, 4) + field(shift, 5)
        predictor += "".join(field(value, precision) for value in coefficients)
    order = len(coefficients)
    sums = np.convolve(samples, [0, *coefficients])[:length]
    residuals = (samples - (sums >> shift)).tolist()
    if max(map(abs, residuals[order:]), default=0) >= 2**30:
        return None
    powers = [power for power in range(9) if not length % 2**power and length >> power > order]
    if not powers:
        return None
    power = int(rng.choice(powers))
    method = int(rng.integers(2))
    text = "".join(field(value, bits) for value in samples[:order])
    text += predictor + field(method, 2) + field(power, 4)
    for first in range(0, length, length >> power):
        text += partition(rng, residuals[max(first, order) : first + (length >> power)], 4 + method)
    return kind, text


def subframe(rng, samples, bits):
    set_bits = int(np.bitwise_or.reduce(samples))
    wasted = (set_bits & -set_bits).bit_length() - 1 if set_bits else 0
    samples = samples >> wasted
    bits -= wasted
    coded = predicted(rng, samples, bits) if rng.random() < 0.9 else None
    if np.ptp(samples) == 0 and rng.random() < 0.7:
        coded = 0, field(samples[0], bits)
    kind, body = coded or (1, "".join(field(value, bits) for value in samples))
    return field(kind, 7) + ("1" + field(1, wasted) if wasted else "0") + body


def packet(rng, samples, number, bits, rate, numbers_frames):
    length, channels = samples.shape
    signals = [(signal, bits) for signal in samples.T]
    stereo = int(rng.choice([1, 8, 9, 10])) if channels == 2 else channels - 1
    if stereo >= 8:
        left, right = samples.T
        side = (left - right, bits + 1)
        mid = ((left + right) >> 1, bits)
        signals = {8: [signals[0], side], 9: [side, signals[1]], 10: [mid, side]}[stereo]
    rates = [
        (0, ""),
        (12, field(rate // 1000, 8)),
        (13, field(rate, 16)),
        (14, field(rate / 10, 16)),
    ]
    rate_code, rate_text = rates[rng.integers(4)]
    length_bytes = 1 if length <= 256 else 2
    head = field(0xFFF8 + numbers_frames, 16) + field(5 + length_bytes, 4) + field(rate_code, 4)
    head += field(stereo, 4) + field(BITS_CODES.get(bits, 0) * rng.integers(2), 3) + "0"
    head += coded_number(number) + field(length - 1, 8 * length_bytes) + rate_text
    body = "".join(subframe(rng, signal, width) for signal, width in signals)
    return with_crc(with_crc(to_bytes(head), 8) + to_bytes(body), 16)


def metadata(length, channels, bits, rate, fixed_length=0, blocks=()):
    """Returns the start of a file. `blocks` are the types and the bytes of further metadata."""
    info = field(fixed_length or 16, 16) + field(fixed_length or 65535, 16) + field(0, 48)
    info += field(rate, 20) + field(channels - 1, 3) + field(bits - 1, 5) + field(length, 36)
    data = b"fLaC"
    for number, (kind, block) in enumerate([(0, to_bytes(info) + bytes(16)), *blocks]):
        is_last = number == len(blocks)
        data += bytes([kind + 128 * is_last]) + len(block).to_bytes(3, "big") + block
    return data


def some_samples(rng, length, channels, bits):
    """Returns noise of any loudness up to clipping, perhaps constant or with wasted bits."""
    half = 1 << (bits - 1)
    noise = rng.normal(size=(length, channels)) * 2.0 ** rng.integers(-2, bits + 3, channels)
    samples = noise.astype(np.int64).clip(-half, half - 1)
    if rng.random() < 0.1:
        samples[:] = samples[0]
    wasted = rng.integers(bits) if rng.random() < 0.3 else 0
    return samples >> wasted << wasted


def random_stream(seed):
    """Returns a recording, its metadata, and the first frame and the bytes of each packet."""
    rng = np.random.default_rng(seed)
    bits = int(rng.choice([8, 12, 16, 16, 17, 20, 23, 24, 24]))
    channels = int(rng.choice([1, 1, 2, 2, 2, 2, 3, 4, 5, 6, 7, 8]))
    lengths = rng.choice([16, 17, 64, 65, 96, 128, 260], rng.integers(1, 3 + 16 // channels))
    is_variable = bool(rng.integers(2))
    fixed_length = 0 if is_variable else int(lengths[0])
    if fixed_length:
        lengths[:] = fixed_length
    lengths[-1] = rng.integers(1, lengths[-1] + 1)
    blocks = [some_samples(rng, length, channels, bits) for length in lengths]
    firsts = (np.cumsum(lengths) - lengths).tolist()
    packets = []
    for number, (first, block) in enumerate(zip(firsts, blocks, strict=True)):
        packets.append(
            packet(rng, block, first if is_variable else number, bits, 8000, is_variable)
        )
    start = metadata(lengths.sum(), channels, bits, 8000, fixed_length)
    recording = Recording(start + b"".join(packets), np.concatenate(blocks), bits, 8000)
    return recording, start, list(zip(firsts, packets, strict=True))


if __name__ == "__main__":
    # These are the seeds of fuzz_flac.c.
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for seed in range(300):
        (folder / f"{seed}.flac").write_bytes(random_stream(seed)[0].data)
