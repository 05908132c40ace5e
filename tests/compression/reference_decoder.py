"""A second decoder, which follows docs/qtd-format.md and shares nothing with the package."""

import json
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

    def even(self, p=32768):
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
        bit = self.even(p)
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
            while count < 17 and self.even():
                count += 1
            for _ in range(count):
                number = 2 * number + self.even()
            q += number - 1
        for place in range(shift):
            q = 2 * q + (self.even() if place else self.bit(family, "remainder", q > 0))
        return sign * (q + 1)


def log2(number):
    return number.bit_length() - 1


class Tile:
    def __init__(self, data, shape, turns, top):
        self.cached, self.bits, self.turns, self.top = data[0], Bits(data[1:]), turns, top
        self.height, self.width = shape
        self.values, self.misses = (defaultdict(lambda: [0] * len(turns)) for _ in range(2))
        self.levels, self.hits, self.tables = defaultdict(int), defaultdict(int), ({}, {})
        first, others = [40, -16, 12, 0, 0, 0, 0, 0, 0], [40, -16, 12, 56, -35, 14, -10, 0, 0]
        self.weights = [
            [
                w + self.bits.signed("weights", 2)
                for w in [*(others if t else first), 11, 8, 5, 7, 4, 16]
            ]
            for t in range(len(turns))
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
                for turn in range(len(self.turns)):
                    self.sample(turn)
            self.leaf()
        assert (self.bits.code, list(self.bits.bytes)) == (0, [])
        return [[values[y, x] for x in range(self.width)] for y in range(self.height)]

    def sample(self, t):
        channel, bound, nodata = self.turns[t]
        channels = [self.turns[(t - back) % len(self.turns)][0] for back in range(3)]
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
        x += [self.misses[self.place(at)][channel] for at in (W, N, NE)]
        x += [self.misses[here][channels[1]], abs(x[0] - x[1]) + abs(x[1]) + abs(x[2]), step]
        terms = [w * each for w, each in zip(self.weights[t], x, strict=True)]
        predicted = min(max(v[N] + (32 + sum(terms[:9]) >> 6), 0), self.top)
        size = min(max(sum(terms[9:]), 0), 2**26) * (2**36 // step + 1) >> 37
        halvings = max(size.bit_length() - 10, 0)
        band = min(log2(((size >> halvings) + 1) ** 3) + 3 * halvings, 63)
        q = self.bits.signed(("sample", t, band), max(band - 17, 0) // 3)
        value = min(max(predicted + q * step, 0), self.top)
        if value == nodata:
            value += 1 if bit("nudge") else -1
        self.values[here][channel], self.misses[here][channel] = value, abs(value - predicted)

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
        calm = sum(self.key(side) == self.key(here) for side in sides)
        while level < 6 and not (self.x | self.y) % 2 ** (level + 1):
            if not self.bits.bit(
                "leaf", level + 1, calm, *(self.levels[side] > level for side in sides)
            ):
                break
            level += 1
        rows, columns = min(2**level, self.height - self.y), min(2**level, self.width - self.x)
        for offset in np.ndindex(rows, columns) if level > 1 else ():
            self.values[self.place(offset)] = list(self.values[here])
            self.levels[self.place(offset)] = level


def decode(data):
    assert data[:9] == b"\x89QTD\r\n\x1a\n\1"
    assert zlib.crc32(data[:-4]) == int.from_bytes(data[-4:], "little")
    kind, flags, channels, width, height, bound, across, down, n = struct.unpack_from(
        "<BBHIIHHHI", data, 9
    )
    limits = np.iinfo(["u1", "i1", "u2", "i2"][kind])
    nodata = json.loads(data[31 : 31 + n]).get("nodata")
    nodata = None if nodata is None else int(nodata) - limits.min
    bands = channels - (flags & 1)
    order = [1, 0, *range(2, channels)] if bands >= 3 else range(channels)
    turns = [(c, bound, nodata) if c < bands else (c, 0, None) for c in order]
    pixels = np.zeros((height, width, channels), int)
    corners = [(y, x) for y in range(0, height, down) for x in range(0, width, across)]
    start = 31 + n + 4 * len(corners)
    for (y, x), length in zip(
        corners, struct.unpack_from(f"<{len(corners)}I", data, 31 + n), strict=True
    ):
        part = pixels[y : y + down, x : x + across]
        part[:] = Tile(
            data[start : start + length], part.shape[:2], turns, limits.max - limits.min
        ).decode()
        start += length
    pixels = (pixels + limits.min).astype(limits.dtype)
    return pixels[..., 0] if flags & 4 else pixels
