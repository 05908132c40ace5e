"""The encoder of animations: frame differencing, at any setting that rate control asks for.

Each frame is stored as the rectangle of pixels that changed by more than `loss` allows. Frames
are decoded one at a time, so memory does not hold the whole uncompressed animation.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from imgseg.compression.animation.frame_encoders import (
    DirtyRectangle,
    FrameSettings,
    GifFrameEncoder,
    PngFrameEncoder,
    WebpFrameEncoder,
)
from imgseg.compression.animation.frames import (
    ChangeTolerance,
    Rectangle,
    adapt_to_gif,
    as_uint32,
    bounding_rectangle,
    can_merge,
    changed_pixels,
    is_pixel_art,
    merge_equal_frames,
    sampled_histogram,
    tolerance_at,
)
from imgseg.compression.palette.damage import DamageCheck
from imgseg.compression.palette.encoder import CompressedFile, EncoderSetting
from imgseg.compression.palette.options import COLORS, EFFORT, PaletteOptions
from imgseg.compression.palette.perception import over_grey
from imgseg.compression.palette.preparation import NO_ROOM_FOR_TRANSPARENCY, usable_palette
from imgseg.compression.palette.rate_control import QualityMeter, SearchSpace, search
from imgseg.core.animation import STAMP_CHUNK, Animation, DeltaFrame, Frame
from imgseg.core.image import Image
from imgseg.core.metadata import Chunk
from imgseg.features.histogram import distinct_colours
from imgseg.io.derived import for_palette
from imgseg.io.formats import FORMATS
from imgseg.metrics.fidelity import peak_signal_to_noise
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError


class DeltaStep(NamedTuple):
    """The outcome of encoding one frame as a difference from the frame before."""

    delta: DeltaFrame
    merged: bool  # Whether it replaces the previous delta frame, with a longer delay.
    squared_error: int  # The total for the frame as a player shows it, over mid-grey.
    frames: int  # How many of the source's frames have that error.
    wanted: Array  # The source frame.
    shown: Array  # What a player shows for it. The next step overwrites this array.


def delta_frames(
    source_frames: Iterable[Frame],
    frame_encoder: GifFrameEncoder | PngFrameEncoder,
    tolerance: ChangeTolerance,
) -> Iterator[DeltaStep]:
    """Encode each frame as the rectangle that changed since the frame before.

    A frame with no change beyond `tolerance` is merged into the previous one, by adding its delay.
    """
    remaining = iter(source_frames)
    first = next(remaining)
    # `reference` holds the source as it was when each pixel was last drawn. Changes are measured
    # from it, so a slow fade is redrawn in the end, and errors do not accumulate.
    shown, reference = np.zeros((2, *first.pixels.shape), np.uint8)
    last = None
    for (pixels, delay, frames), (following, *_) in pairwise(chain([first], remaining, [first])):
        outdated = np.ones(shown.shape[:2], bool)
        if last:
            outdated = changed_pixels(pixels, reference, tolerance)
        # A GIF makes pixels transparent by clearing the rectangle of the frame before, so this
        # frame's rectangle must cover those that vanish in the next.
        vanishing = None if frame_encoder.draws_transparency else pixels[..., 3] > following[..., 3]
        clears = vanishing is not None and bool(vanishing.any())
        box = bounding_rectangle(outdated | vanishing if clears else outdated)
        merged = bool(last and not (box or last.clears) and can_merge(last.delay, delay))
        if last and merged:
            last = last._replace(delay=last.delay + delay)
        else:
            box = _aligned(box or (slice(0, 1), slice(0, 1)), frame_encoder.alignment)
            source = np.ascontiguousarray(pixels[box])
            lasting = ~changed_pixels(np.ascontiguousarray(following[box]), source, tolerance)
            data, transparent, palette = frame_encoder.encode_rectangle(
                DirtyRectangle(source, shown[box], outdated[box], lasting)
            )
            np.copyto(as_uint32(reference[box]), as_uint32(source), where=outdated[box])
            place = box[1].start, box[0].start, source.shape[1], source.shape[0]
            last = DeltaFrame(*place, data, delay, transparent, clears, palette)
        yield DeltaStep(last, merged, _squared_error(pixels, shown), frames, pixels, shown)
        if clears:
            shown[box] = reference[box] = 0


def _aligned(box: Rectangle, step: int) -> Rectangle:
    """Extend a rectangle up and to the left, so that it starts at a multiple of `step`."""
    rows, columns = (slice(side.start // step * step, side.stop) for side in box)
    return rows, columns


def _squared_error(pixels: Array, shown: Array) -> int:
    """Sum the squared 8-bit errors between two RGBA frames, both composited over mid-grey."""
    wrong = as_uint32(pixels) != as_uint32(shown)
    ours, theirs = (
        as_uint32(each)[wrong].view(np.uint8).reshape(-1, 4) for each in (shown, pixels)
    )
    return int(np.square(over_grey(ours).astype(np.int32) - over_grey(theirs)).sum(dtype=np.int64))


def _frame_quality(wanted: Array, shown: Array) -> float:
    """Measure the SSIMULACRA2 of one frame. An animation has the quality of its worst frame."""
    if np.array_equal(as_uint32(wanted), as_uint32(shown)):
        return 100.0
    original, result = distinct_colours(wanted), distinct_colours(shown)
    return QualityMeter(original.colours, original.rows).score(result.colours, result.rows)


_FRAME_ENCODERS: dict[str, type[GifFrameEncoder | PngFrameEncoder]] = {
    "gif": GifFrameEncoder,
    "png": PngFrameEncoder,
    "webp": WebpFrameEncoder,
}


class CompressionStamp(NamedTuple):
    """The `loss` and palette size with which a file was compressed in place.

    They are stored in the file as two bytes, so that a second run does not degrade it again.
    """

    loss: int
    k: int

    @classmethod
    def of(cls, animation: Animation) -> "CompressionStamp | None":
        data = dict(animation.ancillary).get(STAMP_CHUNK, b"")
        return cls(data[0], data[1] + 1) if len(data) == 2 else None

    def as_chunk(self) -> Chunk:
        return Chunk(STAMP_CHUNK, bytes([self.loss, self.k - 1]))


class AnimationEncoder:
    """Analyses an animation's colours once, and then encodes it at any setting.

    With `stamped`, each result holds a `CompressionStamp` of the setting that made it.
    """

    def __init__(
        self, animation: Animation, options: PaletteOptions, file_format: str, stamped: bool = False
    ) -> None:
        self._source, self._options, self._format = animation, options, file_format
        self._stamped = stamped
        # Converting one pixel shows which colour profile the output will have.
        sample = self._in_file_colours(np.zeros((1, 1, 4), np.uint8))
        self._animation = replace(animation, metadata=sample.metadata)
        self._histogram = sampled_histogram(self._source_frames(), animation.count)
        self._fixed = None if options.palette is None else self._usable(options.palette)

    def best(self) -> CompressedFile:
        """Encode the animation as the options ask, searching if they limit size or quality."""
        options = self._options
        if not options.limited:
            return self.run(options.k, options.effective_loss(self._histogram.is_flat_art))
        histogram, animation, run = self._histogram, self._animation, cache(self.run)
        # A screen recording takes the ladder with the most loss, because skipping faint changes
        # saves more there than dropping colours does. Each frame chooses its own dither.
        space = SearchSpace(
            kind="smooth" if histogram.is_drawn else "ordinary",
            pixels=animation.width * animation.height * animation.count,
            distinct=len(histogram.colours),
            fewest=2,
            dither=False,
        )

        def trial(setting: EncoderSetting) -> CompressedFile:
            return run(setting.k, setting.loss)

        return trial(search(trial, space, options))

    def run(self, k: int, loss: float) -> CompressedFile:
        """Encode the whole animation with at most `k` colours. A higher `loss` saves bytes."""
        options, animation = self._options, self._animation
        ordered = options.dither_pattern == "ordered"
        # Dither lowers the PSNR, and only speckles flat art.
        undithered = options.min_psnr or (self._histogram.is_flat_art and not ordered)
        dither = 0 if options.dither is None and undithered else options.dither
        settings = FrameSettings(loss, dither, ordered, options.effort or EFFORT)
        frame_encoder = _FRAME_ENCODERS[self._format](self._histogram, k, self._fixed, settings)
        tolerance = tolerance_at(loss, is_pixel_art(self._histogram))
        deltas: list[DeltaFrame] = []
        errors = samples = 0
        quality = 100.0 if options.reports_quality else None
        check = DamageCheck(k, loss, self._fixed is not None)
        for step in delta_frames(self._source_frames(), frame_encoder, tolerance):
            check.compare(step.wanted, step.shown)
            if quality is not None:
                quality = min(quality, _frame_quality(step.wanted, step.shown))
            if step.merged:
                deltas.pop()
            deltas.append(step.delta)
            errors += step.frames * step.squared_error
            samples += step.frames * 3 * animation.width * animation.height
        if self._stamped:
            # If pixels changed under `quality` or `min_psnr`, a loss of at least 1 is recorded.
            # Otherwise the next run would take the file for an original, and lose as much again.
            least_loss = int(options.has_floor and errors > 0)
            stamp = CompressionStamp(min(max(round(loss), least_loss), 255), k)
            animation = replace(animation, ancillary=[*animation.ancillary, stamp.as_chunk()])
        write = FORMATS[self._format].write_animation
        assert write
        data = write(animation, frame_encoder.palette, deltas)
        psnr = peak_signal_to_noise(255, errors, samples)
        return CompressedFile(data, psnr, k, check.damage, quality)

    def _source_frames(self) -> Iterator[Frame]:
        """Decode the frames, with the colours, alpha and delays that the output format can hold."""
        source_frames = self._source.iter_frames()
        if self._source.metadata != self._animation.metadata:
            source_frames = map(self._converted, source_frames)
        return merge_equal_frames(
            adapt_to_gif(source_frames) if self._format == "gif" else source_frames
        )

    def _converted(self, frame: Frame) -> Frame:
        pixels = self._in_file_colours(frame.pixels).samples
        return frame._replace(pixels=pixels * (pixels[..., 3:] > 0))

    def _in_file_colours(self, pixels: Array) -> Image:
        """Convert pixels to the colour space in which the output file stores them."""
        image = Image(pixels, alpha=True, metadata=self._source.metadata)
        # Of the three formats, only APNG has a colour profile that every browser applies.
        srgb = self._format != "png" or self._options.palette is not None
        return for_palette(image, self._format, srgb)

    def _usable(self, palette: Array) -> Array:
        """Adapt a palette that the user gave to this animation and format."""
        colours = self._histogram.colours
        if self._format != "gif":
            return usable_palette(palette, colours[np.newaxis])
        # A GIF frame adds its own transparent index, and all its other entries must be opaque.
        entries = usable_palette(palette, np.full((1, 1, 4), 255, np.uint8))
        opaque: Array = entries[entries[:, 3] == 255]
        if len(opaque) == COLORS and not colours[:, 3].all():
            raise InputError(NO_ROOM_FOR_TRANSPARENCY)
        return opaque
