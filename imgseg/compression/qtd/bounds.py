"""What `max_error` comes to in sample units, and which bounds `max_bytes` chooses among."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from imgseg.compression.qtd.outliers import values_in_range
from imgseg.compression.qtd.samples import is_measured
from imgseg.core.image import Image
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import OptionError, check_number
from imgseg.runtime.notices import notice

# For floats, the bounds to choose among fall from the whole range by 16ths of an octave.
_PER_OCTAVE, _OCTAVES = 16, 32


class MeasuredRange(NamedTuple):
    low: float
    high: float
    outliers: Array  # The distinct values beyond those limits, in rising order.


def measured_range(frames: Sequence[Image]) -> MeasuredRange:
    """From the least to the greatest measurement in any band of any frame, without outliers."""
    distinct = []
    for frame in frames:
        bands = frame.samples[..., : frame.bands]
        counted = is_measured(bands, frame.nodata)
        if frame.mask is not None:
            counted &= frame.mask[..., np.newaxis]
        distinct.append(np.unique(bands[counted]))
    values = distinct[0] if len(distinct) == 1 else np.unique(np.concatenate(distinct))
    if not values.size:
        return MeasuredRange(0.0, 0.0, values)
    low, high = values_in_range(values)[[0, -1]]
    return MeasuredRange(float(low), float(high), values[(values < low) | (values > high)])


def check_limits(max_error: float | str, max_bytes: int | None) -> None:
    check_number("max_bytes", max_bytes or 0, 0)
    if _parse(max_error)[0] and max_bytes is not None:
        raise OptionError("give `max_error` or `max_bytes`, not both")


def bound_of(max_error: float | str, frames: Sequence[Image]) -> float:
    """Integers can only be wrong by whole numbers, so theirs is rounded down."""
    bound, relative = _parse(max_error)
    if relative and bound:
        limits = measured_range(frames)
        _announce(limits.outliers)
        bound = _share_of(limits, bound / 100)
    return bound if frames[0].samples.dtype.kind == "f" else math.floor(round(bound, 9))


def rising_bounds(frames: Sequence[Image]) -> tuple[Callable[[int], float], int]:
    """The bounds by their rank from 0, and the last rank, beyond which no file is smaller."""
    if frames[0].samples.dtype.kind != "f":
        return int, 256 ** frames[0].samples.itemsize - 1
    limits = measured_range(frames)
    if not (widest := _share_of(limits, 1)):
        return float, 0
    at_widest = _PER_OCTAVE * _OCTAVES - 1
    # The bounds rise on to the size of the outliers, since those may be what takes the bytes.
    largest = min(float(np.abs(limits.outliers).max(initial=0)), float(np.finfo(float).max) / 2)
    beyond = int(_PER_OCTAVE * (math.log2(max(largest, widest)) - math.log2(widest)))

    def bound(rank: int) -> float:
        octaves, part = divmod(rank - at_widest, _PER_OCTAVE)
        size = math.ldexp(widest, octaves) * 2 ** (part / _PER_OCTAVE)
        return min(float(f"{size:.3g}"), float(np.finfo(float).max)) if rank else 0.0

    return bound, at_widest + beyond


def _parse(max_error: float | str) -> tuple[float, bool]:
    number, relative = max_error, isinstance(max_error, str) and max_error.endswith("%")
    if isinstance(max_error, str):
        with suppress(ValueError):
            number = float(max_error.removesuffix("%"))
    if isinstance(number, str):
        raise OptionError(f"`max_error` must be a number or a percentage, not {max_error!r}")
    check_number("max_error", number, 0, 100 if relative else math.inf)
    return float(number), relative


def _share_of(limits: MeasuredRange, share: float) -> float:
    return min(share * limits.high - share * limits.low, float(np.finfo(float).max))


def _announce(outliers: Array) -> None:
    if len(outliers):
        farthest = max(outliers[0].item(), outliers[-1].item(), key=abs)
        which = f"{farthest:g} lies" if len(outliers) == 1 else f"values such as {farthest:g} lie"
        notice(
            f"{which} far from the other samples, so `max_error` is a share of their range alone"
        )
