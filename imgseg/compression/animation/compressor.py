"""One clip, surveyed once and then compressed at any setting, or to a limit."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from imgseg.compression.animation.changes import tolerance_at
from imgseg.compression.animation.encoder import steps
from imgseg.compression.animation.gif_painter import GifPainter
from imgseg.compression.animation.painting import Style
from imgseg.compression.animation.png_painter import PngPainter, WebpPainter
from imgseg.compression.animation.survey import is_pixel_art, survey
from imgseg.compression.animation.timeline import distinct, for_gif
from imgseg.compression.palette.compressor import Compressed, usable_palette
from imgseg.compression.palette.damage import DamageCheck
from imgseg.compression.palette.options import PaletteOptions
from imgseg.core.animation import STAMP, Clip, Patch, Screen
from imgseg.core.image import Image
from imgseg.io.chunks import Chunk
from imgseg.io.derived import for_palette
from imgseg.io.formats import formats
from imgseg.metrics.fidelity import peak_signal_to_noise
from imgseg.runtime.arrays import Array
from imgseg.runtime.defaults import COLORS, EFFORT
from imgseg.runtime.errors import InputError

_PAINTERS: dict[str, type[GifPainter | PngPainter]] = {
    "gif": GifPainter,
    "png": PngPainter,
    "webp": WebpPainter,
}
_RUNGS = 32  # Of the ladder of settings, so that a search takes five or six trials.
_LOSS_BEFORE_COLOURS = 40  # Past this, the colours go down as the loss goes on rising.


class Stamp(NamedTuple):
    """The setting at which a file was compressed in place. It is stored in two bytes."""

    loss: int
    k: int

    @classmethod
    def of(cls, clip: Clip) -> "Stamp | None":
        note = dict(clip.notes).get(STAMP, b"")
        return cls(note[0], note[1] + 1) if len(note) == 2 else None

    def as_note(self) -> Chunk:
        return Chunk(STAMP, bytes([self.loss, self.k - 1]))


class ClipCompressor:
    """With `stamped`, each result holds a note of the setting that made it."""

    def __init__(
        self, clip: Clip, options: PaletteOptions, file_format: str, stamped: bool = False
    ) -> None:
        self._source, self._options, self._format = clip, options, file_format
        self._stamped = stamped
        sample = self._in_file_colours(np.zeros((1, 1, 4), np.uint8))
        self._clip = replace(clip, metadata=sample.metadata)
        self._census = survey(self._screens(), clip.count)
        self._fixed = None if options.palette is None else self._usable(options.palette)

    def best(self) -> Compressed:
        options = self._options
        if not options.limited:
            return self.run(options.k, options.plain_loss(self._census.is_flat_art))
        ladder, run = self._ladder(), cache(self.run)
        if (least := options.min_psnr) is None:
            rung = bisect_left(ladder, True, key=lambda each: options.allows(run(*each).data))
            result = run(*ladder[min(rung, len(ladder) - 1)])
        else:
            rung = bisect_left(ladder, True, key=lambda each: run(*each).psnr < least)
            result = run(*ladder[max(rung - 1, 0)])
        options.check_met(result.data, result.psnr)
        return result

    def run(self, k: int, loss: float) -> Compressed:
        options, clip = self._options, self._clip
        ordered = options.dither_pattern == "ordered"
        # Dither costs PSNR, and only speckles flat art.
        plain = options.min_psnr or (self._census.is_flat_art and not ordered)
        dither = 0 if options.dither is None and plain else options.dither
        style = Style(loss, dither, ordered, options.effort or EFFORT)
        painter = _PAINTERS[self._format](self._census, k, self._fixed, style)
        tolerance = tolerance_at(loss, is_pixel_art(self._census))
        patches: list[Patch] = []
        errors = samples = 0
        check = DamageCheck(k, loss, self._fixed is not None)
        for patch, merged, error, frames, *pictures in steps(self._screens(), painter, tolerance):
            check.compare(*pictures)
            patches[len(patches) - merged :] = [patch]
            errors += frames * error
            samples += frames * 3 * clip.width * clip.height
        if self._stamped:
            # A result that has spent some of its `min_psnr` must not look exact to the next run.
            spent = options.min_psnr is not None and errors > 0
            stamp = Stamp(max(round(loss), int(spent)), k)
            clip = replace(clip, notes=[*clip.notes, stamp.as_note()])
        write = formats()[self._format].write_clip
        assert write
        data = write(clip, painter.palette, patches)
        return Compressed(data, peak_signal_to_noise(255, errors, samples), k, check.damage)

    def _ladder(self) -> list[tuple[int, float]]:
        """Colours and loss, from the best picture to the smallest file. What was given stays."""
        options = self._options
        most = max(min(options.k, len(self._census.colours)), 2)
        fixed_loss = 0 if options.dither_pattern == "ordered" else options.loss
        # Loss does little for a drawing, so there the colours start to go at once.
        turn = 0 if self._census.is_drawn or fixed_loss is not None else _LOSS_BEFORE_COLOURS
        ladder = [(options.k, fixed_loss or 0.0)]
        for loss in np.linspace(0, 100, _RUNGS)[1:].tolist():
            share = max(loss - turn, 0) / (100 - turn) * (self._fixed is None)
            k = math.ceil(most * (2 / most) ** share**2 - 1e-9) if share else options.k
            ladder.append((k, loss if fixed_loss is None else fixed_loss))
        return list(dict.fromkeys(ladder))

    def _screens(self) -> Iterator[Screen]:
        screens = self._source.screens()
        if self._source.metadata != self._clip.metadata:
            screens = map(self._converted, screens)
        return distinct(for_gif(screens) if self._format == "gif" else screens)

    def _converted(self, screen: Screen) -> Screen:
        pixels = self._in_file_colours(screen.pixels).samples
        return screen._replace(pixels=pixels * (pixels[..., 3:] > 0))

    def _in_file_colours(self, pixels: Array) -> Image:
        image = Image(pixels, alpha=True, metadata=self._source.metadata)
        # Of the three formats, only APNG has a colour profile that every browser applies.
        srgb = self._format != "png" or self._options.palette is not None
        return for_palette(image, self._format, srgb)

    def _usable(self, palette: Array) -> Array:
        colours = self._census.colours
        if self._format != "gif":
            return usable_palette(palette, colours[np.newaxis])
        # GIF has a transparent index of its own, and no other entry can be.
        entries = usable_palette(palette, np.full((1, 1, 4), 255, np.uint8))
        opaque: Array = entries[entries[:, 3] == 255]
        if len(opaque) == COLORS and not colours[:, 3].all():
            raise InputError("`palette` has no room for transparency; remove one of its colours")
        return opaque
