"""What `max_error` comes to in sample units, and which bounds `max_bytes` chooses among."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from imgseg.compression.qtd.samples import is_measured
from imgseg.io.image import Image
from imgseg.runtime.errors import OptionError, check_number

# For floats, the bounds to choose among fall from the whole range by 16ths of an octave.
_PER_OCTAVE, _OCTAVES = 16, 32


def check_limits(max_error: float | str, max_bytes: int | None) -> None:
    check_number("max_bytes", max_bytes or 0, 0)
    if _parse(max_error)[0] and max_bytes is not None:
        raise OptionError("give `max_error` or `max_bytes`, not both")


def bound_of(max_error: float | str, frames: Sequence[Image]) -> float:
    """Integers can only be wrong by whole numbers, so theirs is rounded down."""
    number, relative = _parse(max_error)
    bound = _share_of_range(frames, number / 100) if relative else number
    return bound if frames[0].samples.dtype.kind == "f" else math.floor(round(bound, 9))


def rising_bounds(frames: Sequence[Image]) -> tuple[Callable[[int], float], int]:
    """The bounds by their rank from 0, and the last rank, beyond which no file is smaller."""
    if frames[0].samples.dtype.kind != "f":
        return int, 256 ** frames[0].samples.itemsize - 1
    last, widest = _PER_OCTAVE * _OCTAVES - 1, _share_of_range(frames, 1)

    def bound(rank: int) -> float:
        return float(f"{widest * 2 ** ((rank - last) / _PER_OCTAVE):.3g}") if rank else 0.0

    return bound, last


def _parse(max_error: float | str) -> tuple[float, bool]:
    number, relative = max_error, isinstance(max_error, str) and max_error.endswith("%")
    if isinstance(max_error, str):
        with suppress(ValueError):
            number = float(max_error.removesuffix("%"))
    if isinstance(number, str):
        raise OptionError(f"`max_error` must be a number or a percentage, not {max_error!r}")
    check_number("max_error", number, 0, 100 if relative else math.inf)
    return float(number), relative


def _share_of_range(frames: Sequence[Image], share: float) -> float:
    """The range is from the least to the greatest measurement, in any band of any frame."""
    low, high = math.inf, -math.inf
    for frame in frames:
        bands = frame.samples[..., : frame.bands]
        counted = is_measured(bands, frame.nodata)
        if frame.mask is not None:
            counted &= frame.mask[..., np.newaxis]
        if (values := bands[counted]).size:
            low, high = min(low, float(values.min())), max(high, float(values.max()))
    return min(max(share * high - share * low, 0.0), float(np.finfo(float).max))
