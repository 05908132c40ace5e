"""A second decoder, which follows docs/qtd-format.md and shares nothing with the package."""

import itertools
import json
import math
import struct
import zlib
from collections import defaultdict

import numpy as np

W, N, NW, NE, WW, NN = (0, -1), (-1, 0), (-1, -1), (-1, 1), (0, -2), (-2, 0)
HERE = (0, 0)


class Bits:
    def __init__(self, data):
        self.bytes = iter(data[4:])
        self.code, self.range = int.from_bytes(data[:4]), 2**32 - 1
        self.models = defaultdict(lambda: (32768, 0))

    def raw(self, p=32768):
        split = (self.range >> 16) * p
        bit = self.code >= split
        self.code, self.range = (
            (self.code - split, self.range - split) if bit else (self.code, split)
        )
        while self.range < 2**24:
            self.range, self.code = self.range << 8, self.code << 8 | next(self.bytes)
        return bit

    def bit(self, *model):
        p, n = self.models[model]
        bit = self.raw(p)
        self.models[model] = p + ((32 if bit else 65535) - p >> log2(n + 2)), min(n + 1, 255)
        return bit

    def signed(self, family, shift):
        if not self.bit(family, "zero"):
            return 0
        sign, q = -1 if self.bit(family, "sign") else 1, 0
        while q < 10 and self.bit(family, "unary", q):
            q += 1
        if q == 10:
            count, number = 0, 1
            while count < 17 and self.raw():
                count += 1
            for _ in range(count):
                number = 2 * number + self.raw()
            q += number - 1
        for place in range(shift):
            q = 2 * q + (self.raw() if place else self.bit(family, "remainder", q > 0))
        return sign * (q + 1)

    def append(self, number, count):
        for _ in range(count):
            number = 2 * number + self.raw()
        return number

    def number(self, family="field"):
        length = 0
        while length < 64 and self.bit(family, length):
            length += 1
        folded = self.append(1, length - 1) if length else 0
        return ~(folded >> 1) if folded & 1 else folded >> 1

    def numbers(self, family, count):
        return [self.number(family) for _ in range(count)]

    def finish(self):
        assert (self.code, list(self.bytes)) == (0, [])


def log2(number):
    return number.bit_length() - 1


def clamp(number, low, high):
    return min(max(number, low), high)


def error_bucket(size):
    halvings = max(size.bit_length() - 10, 0)
    return log2(((size >> halvings) + 1) ** 3) + 3 * halvings


class Graphics:
    def __init__(self, bits, cached, shape, channel_order, max_value):
        self.cached, self.bits, self.channel_order, self.max_value = (
            cached,
            bits,
            channel_order,
            max_value,
        )
        self.outer_models, bits.models = bits.models, defaultdict(lambda: (32768, 0))
        self.height, self.width = shape
        self.values, self.residuals = (
            defaultdict(lambda: [0] * len(channel_order)) for _ in range(2)
        )
        self.levels, self.hits, self.tables = defaultdict(int), defaultdict(int), ({}, {})
        first, others = [40, -16, 12, 0, 0, 0, 0, 0, 0], [40, -16, 12, 56, -35, 14, -10, 0, 0]
        self.weights = [
            [
                w + self.bits.signed("weights", 2)
                for w in [*(others if t else first), 11, 8, 5, 7, 4, 16]
            ]
            for t in range(len(channel_order))
        ]

    def place(self, offset):
        return self.y + offset[0], self.x + offset[1]

    def key(self, place):
        key = 0
        for value in self.values[place]:
            key = (key * 65537 + value) % 2**64
        return key

    def decode(self):
        values = self.values
        for self.y, self.x in np.ndindex(self.height, self.width):  # noqa: B020
            y, x = self.y, self.x
            if x == 0:
                values[y, -1] = values[y, -2] = list(values[y - 1, 0])
                values[y - 1, self.width] = list(values[y - 1, self.width - 1])
            if self.levels[y, x]:
                continue
            for offset in (NW, N, NE, NN) if y == 0 else ():
                values[self.place(offset)] = list(values[self.place(W)])
            if not (self.cached and self.from_cache()):
                for position in range(len(self.channel_order)):
                    self.sample(position)
            self.leaf()
        self.bits.models = self.outer_models
        return [[values[y, x] for x in range(self.width)] for y in range(self.height)]

    def sample(self, t):
        channel, bound, nodata = self.channel_order[t]
        channels = [
            self.channel_order[(t - back) % len(self.channel_order)][0] for back in range(3)
        ]
        offsets = (HERE, W, N, NW, NE, WW, NN)
        v, a, b = ({at: self.values[self.place(at)][c] for at in offsets} for c in channels)
        bit, here, step = self.bits.bit, self.place(HERE), 2 * bound + 1
        if nodata is not None and bit(
            "nodata", v[W] == nodata, v[N] == nodata, t > 0 and a[HERE] == nodata
        ):
            self.values[here][channel] = nodata
            return
        x = [v[at] - v[N] for at in (W, NW, NE)]
        x += [a[HERE] - a[N] if t > 0 else v[WW] - v[N], *(a[at] - a[N] for at in (W, NW, NE))]
        x += [b[HERE] - b[N] if t > 1 else v[NN] - v[N], b[W] - b[N]]
        x += [self.residuals[self.place(at)][channel] for at in (W, N, NE)]
        x += [self.residuals[here][channels[1]], abs(x[0] - x[1]) + abs(x[1]) + abs(x[2]), step]
        terms = [w * each for w, each in zip(self.weights[t], x, strict=True)]
        predicted = min(max(v[N] + (32 + sum(terms[:9]) >> 6), 0), self.max_value)
        size = min(max(sum(terms[9:]), 0), 2**26) * (2**36 // step + 1) >> 37
        bucket = min(error_bucket(size), 63)
        q = self.bits.signed(("sample", t, bucket), max(bucket - 17, 0) // 3)
        value = min(max(predicted + q * step, 0), self.max_value)
        if value == nodata:
            value += 1 if bit("nudge") else -1
        self.values[here][channel], self.residuals[here][channel] = value, abs(value - predicted)

    def from_cache(self):
        state, states, keys = 0, [], [self.key(self.place(at)) for at in (W, N, NW, NE, WW, NN)]
        for key in keys:
            states.append(state := (state + key) * 0x2545F4914F6CDD1D % 2**64)
        places = []
        for table, state in zip(self.tables, (states[5], states[1]), strict=True):
            places.append(table.get(state >> 50, (-2, -2)))
            table[state >> 50] = self.place(HERE)
        places += [self.place(W), self.place(N)]
        offers, (west, north, corner) = list(map(self.key, places)), keys[:3]
        context = (
            self.hits[self.x - 1],
            self.hits[self.x],
            offers[0] == offers[1],
            west == north,
            north == corner,
        )
        self.hits[self.x] = 0
        for rank, key in enumerate(offers):
            if key not in offers[:rank] and self.bits.bit(
                "cache", rank, context, key == west, key == north
            ):
                self.values[self.place(HERE)] = list(self.values[places[rank]])
                self.hits[self.x] = min(rank + 1, 3)
                return True
        return False

    def leaf(self):
        here, sides, level = self.place(HERE), (self.place(N), self.place(W)), 1
        equal_neighbours = sum(self.key(side) == self.key(here) for side in sides)
        while level < 6 and not (self.x | self.y) % 2 ** (level + 1):
            if not self.bits.bit(
                "leaf", level + 1, equal_neighbours, *(self.levels[side] > level for side in sides)
            ):
                break
            level += 1
        rows, columns = min(2**level, self.height - self.y), min(2**level, self.width - self.x)
        for offset in np.ndindex(rows, columns) if level > 1 else ():
            self.values[self.place(offset)] = list(self.values[here])
            self.levels[self.place(offset)] = level


def graphics(bits, shape, channels, max_value):
    cached = bits.number()
    limits = [bits.numbers("field", 2) for _ in range(channels)]
    channel_order = [
        (t, bound, None if kept < 0 else kept) for t, (bound, kept) in enumerate(limits)
    ]
    return Graphics(bits, cached, shape, channel_order, max_value).decode()


def disc(reach):
    return [(y, x) for y in range(-3, 4) for x in range(-3, 4) if y * y + x * x <= reach]


def before(reach):
    return [(0, -x) for x in (1, 2, 3) if x * x <= reach] + [at for at in disc(reach) if at[0] < 0]


TAPS, FEATURES = [before(10), disc(4), disc(2), disc(2)], [before(5), disc(2), disc(1), disc(1)]
ODDS = list(itertools.accumulate(range(703), lambda odds, _: odds - (odds >> 6), initial=2**32))
SIGMOID = [2**48 // (2**32 + odds) for odds in ODDS]


class Predicted:
    """One plane. `cells` has the value and the absolute residual at each place."""

    def __init__(self, bits, earlier, mixer):
        self.bits, self.earlier, self.mixer = bits, earlier, mixer
        self.cells = defaultdict(lambda: (0, 0))

    def decode(self, kinds, max_index):
        height, width = kinds.shape
        if max_index == 0:
            return np.zeros(kinds.shape, object)
        bits, cells, low = self.bits, self.cells, max(max_index.bit_length() - 31, 0)
        self.max_value = max_index >> low
        self.planes = [cells] + [self.earlier[-bits.number()] for _ in range(bits.number())]
        count, precision = bits.number(), bits.number()
        numbered, bases = range(len(self.planes)), [N, HERE, HERE, HERE]
        taps = [(n, at, bases[n]) for n in numbered for at in TAPS[n] if at != bases[n]]
        features = [(n, at) for n in numbered for at in FEATURES[n]]
        tap_weights = [bits.numbers("tap", len(taps)) for _ in range(count)]
        feature_weights = [bits.numbers("feature", len(features) + 1) for _ in range(count)]
        classes = defaultdict(int)
        for y, x in np.ndindex(-(-height // 8), -(-width // 8)):
            context = "class", classes[y, x - 1], classes[y - 1, x]
            while classes[y, x] < count - 1 and bits.bit(context, classes[y, x]):
                classes[y, x] += 1
        for y in range(height):
            gap = 0
            for x in range(-3, width + 3):
                self.y, self.x = y, x
                if not 0 <= x < width or kinds[y, x]:
                    cells[y, x] = cells[y, x - 1] if x >= 0 and gap < 3 else cells[y - 1, x]
                    gap += 1
                    continue
                predicted, expected = 16 * self.at(0, W), self.at(0, W, 1) + self.at(0, WW, 1) >> 1
                if y:
                    kind = classes[y // 8, x // 8]
                    terms = [self.at(n, at) - self.at(n, base) for n, at, base in taps]
                    change = sum(w * t for w, t in zip(tap_weights[kind], terms, strict=True))
                    predicted = 16 * self.at(0, N) + ((change << 12 - precision) + 128 >> 8)
                    predicted = clamp(predicted, 0, 16 * self.max_value)
                    terms = [self.at(n, at, 1) for n, at in features] + [64]
                    expected = sum(w * t for w, t in zip(feature_weights[kind], terms, strict=True))
                    expected = clamp(expected >> 6, 0, 2**31 - 1)
                value = self.value(predicted, error_bucket(expected))
                for back in range(min(gap, 3) + 1):
                    cells[y, x - back] = value, min(abs(16 * value - predicted), 2**31 - 1)
                gap = 0
            for x, step in itertools.product(range(-3, width + 3), (1, 2, 3)):
                if y == 0:
                    cells[-step, x] = cells[y, x]
                if y == height - 1:
                    cells[y + step, x] = cells[y, x]
        indices = np.zeros(kinds.shape, object)
        for y, x in np.argwhere(kinds == 0).tolist():
            indices[y, x] = bits.append(cells[y, x][0], low)
        return indices

    def at(self, plane, offset, part=0):
        return self.planes[plane][self.y + offset[0], self.x + offset[1]][part]

    def value(self, predicted, bucket):
        centre, shift, at = predicted + 8 >> 4, max(bucket - 11, 0) // 3, self.at
        fraction = predicted - 16 * centre
        side, fraction = (-1, -1 - fraction) if fraction < 0 else (1, fraction)
        if len(self.planes) > 1:
            guesses = [None, *(at(0, near) + at(1, HERE) - at(1, near) for near in (W, N))]
            hue = at(min(len(self.planes) - 1, 2), HERE) - at(1, HERE) >> shift
            colour = 1021 * (centre - at(1, HERE) >> shift) + hue
        else:
            guesses, colour = [at(0, NE), at(0, W), at(0, N)], centre >> shift
        places = [
            -2 if guess is None else clamp(side * (guess - centre) + 2**shift // 2 >> shift, -2, 2)
            for guess in guesses
        ]
        self.contexts = [
            ("bucket", bucket, 0 if shift else fraction >> 1),
            ("guesses", min(bucket // 3, 7), *places),
            ("colour", (2 * colour + (side < 0)) * 2654435761 % 2**32 >> 20),
        ]
        self.rate = 24 + 4096 // (min(self.mixer["uses", bucket], 4095) + 24)
        self.mixer["uses", bucket] += 1
        if not self.mixed("zero"):
            return centre
        negative, q = self.mixed("sign"), 0
        while q < 12 and self.mixed(("unary", min(q, 5), negative)):
            q += 1
        if q == 12:
            count = 0
            while count < 31 and self.bits.raw():
                count += 1
            q += self.bits.append(1, count) - 1
        if shift:
            q = self.bits.append(2 * q + self.mixed(("remainder", q > 0)), shift - 1)
        return clamp(centre + side * (-1 if negative else 1) * (q + 1), 0, self.max_value)

    def mixed(self, name):
        k = clamp(sum(self.mixer[each, name] for each in self.contexts) >> 10, -704, 703)
        p = SIGMOID[k] if k >= 0 else 65536 - SIGMOID[-1 - k]
        bit = self.bits.raw(p)
        for each in self.contexts:
            self.mixer[each, name] += ((0 if bit else 65536) - p) * self.rate + 512 >> 10
        return bit


class Quantiser:
    def __init__(self, bits, shape):
        unit, self.first, count, listed = bits.numbers("field", 4)
        (self.unit,) = struct.unpack("<d", struct.pack("<q", unit))
        self.runs = [(run + 1) % 2**64 for run in bits.numbers("run", count)]
        self.strides = list(itertools.accumulate(bits.numbers("stride", count)))
        self.exceptions = list(itertools.accumulate(bits.numbers("exception", listed)))
        self.max_index, self.kinds = sum(self.runs), np.zeros(shape, int)
        if listed:
            self.kinds = np.array(graphics(bits, shape, 1, 2))[..., 0]

    def samples(self, indices, dtype):
        listed, stored = iter(self.exceptions[1:]), []
        for index, kind in zip(indices.flat, self.kinds.flat, strict=True):
            level = next(listed) if kind == 2 else self.exceptions[0] if kind else self.level(index)
            level = (level + 2**63) % 2**64 - 2**63
            if self.unit and not kind:
                stored.append(struct.pack(f"<{dtype.char}", level * self.unit))
                continue
            if dtype.kind == "f" and level < 0:
                level ^= 2 ** (8 * dtype.itemsize - 1) - 1
            stored.append((level % 256**dtype.itemsize).to_bytes(dtype.itemsize, "little"))
        return np.frombuffer(b"".join(stored), dtype).reshape(indices.shape)

    def level(self, index):
        level = self.first
        for run, stride in zip(self.runs, self.strides, strict=True):
            level, index = level + min(run, index) * stride, max(index - run, 0)
        return level


def version_2(tile, part, order):
    assert zlib.crc32(tile[:-4]) == int.from_bytes(tile[-4:], "little")
    bits, shape, earlier = Bits(tile[1:-4]), part.shape[1:3], []
    mixer = [defaultdict(int) for _ in range(4)]
    for frame in part:
        quantisers = [Quantiser(bits, shape) for _ in order]
        if tile[0]:
            max_index = max(quantiser.max_index for quantiser in quantisers)
            all_indices = np.array(graphics(bits, shape, len(order), max_index), object)
        for t, (channel, quantiser) in enumerate(zip(order, quantisers, strict=True)):
            plane = Predicted(bits, earlier, mixer[min(t, 3)])
            indices = (
                all_indices[..., t]
                if tile[0]
                else plane.decode(quantiser.kinds, quantiser.max_index)
            )
            earlier.append(plane.cells)
            frame[..., channel] = quantiser.samples(indices, part.dtype)
    bits.finish()


def version_1(tile, part, order, bands, bound, nodata):
    limits, bits = np.iinfo(part.dtype), Bits(tile[1:])
    nodata = None if nodata is None else int(nodata) - limits.min
    channel_order = [(c, bound, nodata) if c < bands else (c, 0, None) for c in order]
    values = Graphics(
        bits, tile[0], part.shape[1:3], channel_order, limits.max - limits.min
    ).decode()
    part[0] = np.array(values) + limits.min
    bits.finish()


def decode(data):
    assert data[:8] == b"\x89QTD\r\n\x1a\n"
    version, kind, flags, channels, width, height, deep, across, down, n = struct.unpack_from(
        "<BBBHIIHHHI", data, 8
    )
    described = json.loads(data[31 : 31 + n])
    lengths = [axis[1] for axis in described.get("axes", [])]
    bound, deep = (deep, 1) if version == 1 else (None, deep)
    dtype = ["<u1", "<i1", "<u2", "<i2", "<u4", "<i4", "<f2", "<f4", "<f8"][kind]
    pixels = np.zeros((math.prod(lengths), height, width, channels), dtype)
    bands = channels - (flags & 1)
    order = [1, 0, *range(2, channels)] if bands >= 3 else range(channels)
    steps = range(0, len(pixels), deep), range(0, height, down), range(0, width, across)
    corners = list(itertools.product(*steps))
    start = 31 + n + 4 * len(corners)
    assert zlib.crc32(data[: -4 if version == 1 else start]) == int.from_bytes(data[-4:], "little")
    for (f, y, x), length in zip(
        corners, struct.unpack_from(f"<{len(corners)}I", data, 31 + n), strict=True
    ):
        tile, part = (
            data[start : start + length],
            pixels[f : f + deep, y : y + down, x : x + across],
        )
        if version == 1:
            version_1(tile, part, order, bands, bound, described.get("nodata"))
        else:
            version_2(tile, part, order)
        start += length
    return pixels.reshape(*lengths, height, width, *([] if flags & 4 else [channels]))
