"""Compression by palette, at given settings or at those that meet a limit on size or quality."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from imgseg.compression.palette.choose import Palette
from imgseg.compression.palette.compressor import Compressed, Compressor, Setting
from imgseg.io.image import Image, ImageLike
from imgseg.io.read import as_image
from imgseg.runtime.arrays import Array
from imgseg.runtime.defaults import COLORS, LOSS, PALETTE_IMAGE_FORMATS
from imgseg.runtime.errors import OptionError, OutputError, check_choice, check_number
from imgseg.runtime.notices import notice

_LOSS_BEFORE_COLOURS = 40  # Past this, fewer colours look better than more loss.
_FEW_COLOURS = 16  # Below this, a picture looks like a poster.


@dataclass(frozen=True, eq=False)
class PaletteOptions:
    k: int = COLORS
    dither: float | None = None
    loss: float | None = None
    effort: int | None = None
    max_bytes: int | None = None
    min_psnr: float | None = None
    palette: Array | None = None

    def __post_init__(self) -> None:
        check_number("k", self.k, 2, COLORS, whole=True)
        check_number("dither", self.dither or 0, 0, 1)
        check_number("loss", self.loss or 0, 0, 100)
        check_number("effort", 1 if self.effort is None else self.effort, 1, 10, whole=True)
        check_number("max_bytes", self.max_bytes or 0, 0)
        check_number("min_psnr", self.min_psnr or 0, 0)


def compress(
    image: ImageLike,
    k: int = COLORS,
    *,
    dither: float | None = None,
    loss: float | None = None,
    effort: int | None = None,
    max_bytes: int | None = None,
    min_psnr: float | None = None,
    palette: Any = None,
    format: str = "png",
) -> bytes:
    """An indexed PNG (or "gif", or lossless "webp") of at most `k` colours.

    More `loss` (0 to 100, by default 30) gives a smaller file; 0 is the nearest colour. More
    `dither` (0 to 1, by default to suit the picture) hides bands and costs bytes. More `effort`
    (1 to 10, by default 4, or 3 past 8 megapixels) saves a few percent. `max_bytes` finds the best
    picture that fits, and `min_psnr` the smallest file that reaches it.
    `palette` fixes the colours: n×3 or n×4 sRGB, 0 to 255.

    >>> compress(np.zeros((8, 8, 3), np.uint8))[1:4]
    b'PNG'
    """
    check_choice("format", format, PALETTE_IMAGE_FORMATS)
    fixed = None if palette is None else _as_colours(palette)
    options = PaletteOptions(k, dither, loss, effort, max_bytes, min_psnr, fixed)
    return compress_image(as_image(image), options, format).data


def compress_image(image: Image, options: PaletteOptions, file_format: str) -> Compressed:
    compressor = Compressor(image, file_format, options.effort, options.palette)
    max_bytes, min_psnr = options.max_bytes, options.min_psnr
    if max_bytes is None and min_psnr is None:
        loss = LOSS if options.loss is None else options.loss
        return compressor.run(Setting(options.k, loss, options.dither))
    ladder, run = _ladder(options, compressor.distinct), cache(compressor.run)

    def first_that_fits(settings: list[Setting], limit: int) -> Setting:
        rung = bisect_left(settings, True, key=lambda setting: len(run(setting).data) <= limit)
        return settings[min(rung, len(settings) - 1)]

    if min_psnr is None:
        assert max_bytes is not None
        best = first_that_fits(ladder, max_bytes)
        if options.loss is None:  # One colour fewer can leave much room, so spend it on less loss.
            gentler = [best._replace(loss=loss) for loss in range(0, int(best.loss), 2)]
            best = first_that_fits([*gentler, best], max_bytes)
        result = run(best)
    else:
        if options.dither is None:  # Dithering costs PSNR, so the very best is without.
            ladder.insert(0, ladder[0]._replace(dither=0))
        rung = bisect_left(ladder, True, key=lambda setting: run(setting).psnr < min_psnr)
        result = run(ladder[max(rung - 1, 0)])
        if result.psnr < min_psnr:
            raise OutputError(f"the best reachable is {result.psnr:.2f} dB; lower --min-psnr")
    if max_bytes is not None and len(result.data) > max_bytes:
        remedy = "raise --max-bytes"
        remedy += " or lower --min-psnr" if min_psnr is not None else ""
        remedy += " or use a smaller palette" if options.palette is not None else ""
        raise OutputError(f"the smallest reachable is {len(result.data):,} bytes; {remedy}")
    if result.k == ladder[0].k:
        return result._replace(k=options.k)
    if min_psnr is None and result.k < _FEW_COLOURS:
        notice(f"only {result.k} colours fit; raise --max-bytes, or scale the picture down")
    return result


def _ladder(options: PaletteOptions, distinct: int) -> list[Setting]:
    """Settings from the best picture to the smallest file. What the user fixed stays fixed."""
    top = max(min(options.k, distinct), 2)
    counts = sorted({round(k) for k in np.geomspace(top, 2, 64)}, reverse=True)
    if options.palette is not None:
        counts = [top]
    if options.loss is not None:
        return [Setting(k, options.loss, options.dither) for k in counts]
    turn = _LOSS_BEFORE_COLOURS
    return [
        *(Setting(top, loss, options.dither) for loss in range(0, turn, 2)),
        *(Setting(k, turn, options.dither) for k in counts),
        *(Setting(counts[-1], loss, options.dither or 0) for loss in range(turn, 101, 10)),
    ]


def _as_colours(palette: Any) -> Array:
    colours = np.asarray(palette.colors if isinstance(palette, Palette) else palette)
    shaped = colours.ndim == 2 and colours.shape[1] in (3, 4) and 1 <= len(colours) <= COLORS
    if not (shaped and colours.dtype.kind in "ui" and 0 <= colours.min() <= colours.max() <= 255):
        raise OptionError(
            "a palette is 1 to 256 rows of RGB or RGBA, as whole numbers from 0 to 255"
        )
    return colours.astype(np.uint8)
