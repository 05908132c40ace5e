"""Finds the settings that meet a limit on size or quality."""

from bisect import bisect_left
from functools import cache

import numpy as np

from imgseg.compression.palette.compressor import Compressed, Compressor, Setting
from imgseg.compression.palette.options import PaletteOptions
from imgseg.runtime.defaults import LOSS
from imgseg.runtime.errors import OutputError
from imgseg.runtime.notices import notice

_LOSS_BEFORE_COLOURS = 40  # Past this, fewer colours look better than more loss.
_FEW_COLOURS = 16  # Below this, a picture looks like a poster.


def best_result(compressor: Compressor, options: PaletteOptions) -> Compressed:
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
            raise OutputError(f"the best reachable is {result.psnr:.2f} dB; lower `min_psnr`")
    if max_bytes is not None and len(result.data) > max_bytes:
        remedy = "raise `max_bytes`"
        remedy += " or lower `min_psnr`" if min_psnr is not None else ""
        remedy += " or use a smaller palette" if options.palette is not None else ""
        raise OutputError(f"the smallest reachable is {len(result.data):,} bytes; {remedy}")
    if result.k == ladder[0].k:
        return result._replace(k=options.k)
    if min_psnr is None and result.k < _FEW_COLOURS:
        notice(f"only {result.k} colours fit; raise `max_bytes`, or scale the picture down")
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
