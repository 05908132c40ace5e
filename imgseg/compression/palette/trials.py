"""What a setting gives, estimated quickly from a sample of a picture's rows."""

import math
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from imgseg.compression.palette.compressor import Compressor, Indexed, Setting
from imgseg.compression.palette.fitted import Pixels
from imgseg.compression.palette.perception import over_grey
from imgseg.core.image import Image
from imgseg.labels.segments import look_up
from imgseg.metrics.fidelity import fidelity
from imgseg.metrics.ssimulacra2 import Planes, planes_of, ssimulacra2
from imgseg.runtime.arrays import Array

_STRIP_ROWS = 32  # Two rows of SSIMULACRA2's coarsest scale, and a line of text.
# A sample has this many pixels times the picture's to this power: a tenth of 12 megapixels.
_SAMPLE_SCALE, _SAMPLE_POWER = 6, 0.75
_FEWEST_PIXELS = 350_000  # A smaller sample's errors are as large as the gains being sought.
# A flat picture's rows mostly copy those above, so its bytes are few and each strip's start adds
# many. It gets this many times the pixels, in strips this many times as tall.
_MORE_IF_FLAT = 4
_FEWEST_STRIPS = 4
_QUICK_LEVEL = 9
_WITHOUT_PARSE = 0.35  # The share of its time that a trial takes with no loss and no dither.


class Trial(NamedTuple):
    size: float  # Of the whole picture's file, in bytes.
    quality: float  # PSNR or SSIMULACRA2.


class Trials:
    """Quality is PSNR if `by_psnr`, and otherwise SSIMULACRA2, over black and white if need be."""

    def __init__(self, compressor: Compressor, by_psnr: bool) -> None:
        self._compressor, whole = compressor, compressor.pixels
        height, width = whole.census_rows.shape
        rows = _sample_rows(height, width, flat=compressor.census.is_mostly_flat)
        self._share = len(rows) / len(whole.census_rows)
        self.sampled = self._share < 1
        self._sample = Pixels(*(array[rows] for array in whole)) if self.sampled else None
        colours, _, index = self._sample or whole
        self._on_grey = Image(over_grey(colours)) if by_psnr else None
        self._originals = [] if by_psnr else _views(compressor.census.colours, index)
        self.fit, self.run = cache(compressor.fit), cache(self._run)
        self.whole_picture = lru_cache(1)(self._remap)
        self.work = 0.0  # So far, in trials of the whole picture.

    def is_exact(self, k: int) -> bool:
        return self._compressor.distinct <= k and self.fit(k).exact

    def _remap(self, setting: Setting, rows: Pixels | None = None) -> Indexed:
        return self._compressor.remap(self.fit(setting.k), setting, rows)

    def _run(self, setting: Setting) -> Trial:
        self.work += self._share * (1 if setting.loss or setting.dither else _WITHOUT_PARSE)
        picture = (
            self._remap(setting, self._sample) if self._sample else self.whole_picture(setting)
        )
        size = len(self._compressor.encode(picture, _QUICK_LEVEL))
        # The header and the palette do not grow with the picture.
        header = self._compressor.header_bytes(picture.palette)
        return Trial(header + max(size - header, 1) / self._share, self._quality(picture))

    def _quality(self, picture: Indexed) -> float:
        if self._on_grey is not None:
            shown = look_up(over_grey(picture.palette), picture.indices)
            return fidelity(self._on_grey, shown, 255).psnr
        pairs = zip(self._originals, _views(picture.palette, picture.indices), strict=True)
        return float(np.mean([ssimulacra2(*pair) for pair in pairs]))


def _sample_rows(height: int, width: int, flat: bool = False) -> Array:
    """Strips spread evenly down the picture, or all of a small one."""
    more = _MORE_IF_FLAT if flat else 1
    pixels = max(_SAMPLE_SCALE * (height * width) ** _SAMPLE_POWER, more * _FEWEST_PIXELS)
    rows = more * _STRIP_ROWS
    strips = max(math.ceil(pixels / width / rows), _FEWEST_STRIPS)
    if 1.3 * strips * rows > height:
        return np.arange(height)
    tops = (np.arange(strips) + 0.5) * height / strips - rows / 2
    return np.ravel(tops.astype(int)[:, np.newaxis] // 8 * 8 + np.arange(rows))


def _views(colours: Array, index: Array) -> list[Planes]:
    levels = (0, 255) if colours.shape[1] == 4 else (0,)
    return [planes_of(over_grey(colours, level), index) for level in levels]
