"""How large a map's pixels are on the ground. Import this module late, since it needs pyproj.

A projection stretches the ground by an amount that varies from place to place: at 60° N, a square
metre of Web Mercator covers a quarter of one. The local scale is found by placing points on either
side of a pixel's centre on the ellipsoid, which works alike for every projection and for degrees.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from pyproj import CRS

from imgseg.io.georeferencing import Transform
from imgseg.io.projections import geocentric
from imgseg.runtime.arrays import Array

_STEP = 10.0  # Metres: far above the rounding of coordinates, and far below the Earth's radius.
_EVEN = 1e-3  # If the scale varies by less than this share, that at a centroid serves a segment.
_NODES = 257  # Across and down. The scale is interpolated between this many exact values.
_STEEP = 0.05  # A change between nodes at which interpolating would err by about 0.1%.


class Ground(NamedTuple):
    system: CRS
    transform: Transform
    metres: float  # In the unit of the results.

    def steps(self, x: Array, y: Array) -> Array:
        """...×2×2 matrices whose columns are the ground under one pixel across and one down.

        They are turned so that across is the first axis, which changes no length or area.
        """
        across, down = self._tangent(x, y, 1, 0), self._tangent(x, y, 0, 1)
        width = np.linalg.norm(across, axis=-1)
        shear = (across * down).sum(axis=-1) / np.maximum(width, np.finfo(float).tiny)
        height = np.sqrt(np.maximum((down * down).sum(axis=-1) - shear**2, 0))
        return np.stack([width, shear, 0 * width, height], axis=-1).reshape(*x.shape, 2, 2)

    def mean_scales(self, numbers: Array, count: int) -> Array | None:
        """3×count: for segments numbered from 1, the mean size of a pixel on the ground.

        The rows are its width along the segment's upper and lower edges, its height along the
        left and right edges, and its area over the whole segment. None if the scale is even.
        """
        height, width = numbers.shape
        probe = self._scales(*np.meshgrid(np.linspace(0, width, 5), np.linspace(0, height, 5)))
        if (np.ptp(probe, axis=(1, 2)) < _EVEN * probe.min(axis=(1, 2))).all():
            return None
        columns, rows = (np.linspace(0, n - 1, min(n, _NODES)).round() for n in (width, height))
        nodes = self._scales(*np.meshgrid(columns + 0.5, rows + 0.5))
        for axis in (0, 1):
            change = np.abs(np.diff(nodes[2], axis=axis, prepend=nodes[2].take([0], axis)))
            nodes[2][change > _STEEP * nodes[2]] = np.nan
        x, padded = np.arange(width), np.pad(numbers, 1)
        sums, weights = np.zeros((2, 3, count + 1))
        for node, (top, bottom) in enumerate(pairwise([*map(int, rows), height])):
            upper, lower = (
                np.array([np.interp(x, columns, each) for each in nodes[:, at]])[:, np.newaxis]
                for at in (node, min(node + 1, len(rows) - 1))
            )
            share = np.linspace(0, 1, bottom - top, endpoint=False)[:, np.newaxis]
            scales = upper + share * (lower - upper)
            strip, around = numbers[top:bottom], padded[top : bottom + 2]
            # Beside a node that is off the globe or steep, each pixel is measured exactly.
            y_at, x_at = np.nonzero(np.isnan(scales[2]) & (strip > 0))
            if len(y_at):
                scales[:, y_at, x_at] = self._scales(x_at + 0.5, y_at + top + 0.5)
            level = (strip != around[:-2, 1:-1]) | (strip != around[2:, 1:-1])
            upright = (strip != around[1:-1, :-2]) | (strip != around[1:-1, 2:])
            for row, chosen in enumerate((level, upright, strip > 0)):
                np.add.at(sums[row], owners := strip[chosen], scales[row][chosen])
                np.add.at(weights[row], owners, 1.0)
        means: Array = sums[:, 1:] / weights[:, 1:]
        return means

    def _scales(self, x: Array, y: Array) -> Array:
        """3×...: the width, height and area of a pixel."""
        (width, shear), (_, height) = np.moveaxis(self.steps(x, y), (-2, -1), (0, 1))
        return np.array([width, np.hypot(shear, height), width * height])

    def _tangent(self, x: Array, y: Array, dx: int, dy: int) -> Array:
        """The vector in space that a step of (dx, dy) pixels makes, by central differences."""
        a, b, _, d, e, _ = self.transform
        unit = self.system.axis_info[0].unit_conversion_factor  # In metres or radians.
        if self.system.is_geographic and self.system.ellipsoid:
            unit *= self.system.ellipsoid.semi_major_metre
        step = _STEP / (unit * np.hypot(a * dx + b * dy, d * dx + e * dy))
        before, after = (
            geocentric(self.system, *self.transform.apply(x + each * dx, y + each * dy))
            for each in (-step, step)
        )
        tangent: Array = (after - before) / (2 * step * self.metres)
        return tangent
