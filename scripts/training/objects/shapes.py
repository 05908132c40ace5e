"""The outlines of drawn objects, and where they come to lie."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from imgseg.runtime.arrays import Array

FAMILIES = ("disc", "oval", "rod", "seed", "grain", "blob")
_ANGLES = np.linspace(-np.pi, np.pi, 129)
_TRIES = 12  # Directions in which an object looks for room beside another.


class Outline(NamedTuple):
    """An object's shape, as coordinates of each pixel in a square around its centre."""

    along: Array  # From -1 to 1 along its length.
    across: Array
    radial: Array  # 0 at the centre and 1 on the edge.
    cover: Array  # The share of each pixel that it covers.
    radius: float  # Half its width, in pixels.


class Layout(NamedTuple):
    """The shapes, sizes and arrangement of the objects in one scene."""

    family: str
    diameter: float
    spread: float  # The deviation of the logarithm of the diameters.
    count: int
    clumping: float  # The share of objects that lean on another.
    overlap: float  # The share of an object that may lie on others.
    rows: bool  # Whether they lie in rows, as in a tray or a crystal.


def draw_outline(random: Generator, family: str, diameter: float, stretch: float) -> Outline:
    """An outline of about the area of a circle of `diameter`, `stretch` times as long as wide."""
    length, radius = diameter / 2 * stretch**0.5, diameter / 2 / stretch**0.5
    reach = int(length * (1 if family in ("disc", "oval") else 1.3)) + 2
    y, x = np.ogrid[-reach : reach + 1, -reach : reach + 1]
    y, x = y + random.uniform(-0.5, 0.5), x + random.uniform(-0.5, 0.5)
    turn = random.uniform(0, 2 * np.pi)
    along = ((x * np.cos(turn) + y * np.sin(turn)) / length).astype(np.float32)
    across = ((y * np.cos(turn) - x * np.sin(turn)) / radius).astype(np.float32)
    if family == "seed":  # Bent like a bean, or pointed like a pip.
        across += random.uniform(0, 0.5) * (along**2 - 0.3)
        across /= 1 + random.uniform(0, 0.5) * along.clip(-1, 1)
    if family == "rod":
        radial = (np.abs(along) ** (2 * stretch) + np.abs(across) ** 2.5) ** 0.4
    else:
        radial = np.hypot(along, across)
    if family in ("grain", "blob"):
        edge = _polygon(random) if family == "grain" else _wobble(random)
        radial /= np.interp(np.arctan2(across, along), _ANGLES, edge)
    slope = np.hypot(*np.gradient(radial)) + 1e-3
    cover = (0.5 + (1 - radial) / slope).clip(0, 1) * (radial < 1 + 1 / radius)
    return Outline(along, across, radial, cover, radius)


def _polygon(random: Generator) -> Array:
    sides = random.integers(4, 9)
    normals = (np.arange(sides) + random.uniform(-0.25, 0.25, sides)) * 2 * np.pi / sides
    nearness = np.cos(_ANGLES[:, np.newaxis] - normals) / random.uniform(0.75, 1.05, sides)
    return np.minimum(1 / nearness.max(axis=1), 1.3)


def _wobble(random: Generator) -> Array:
    waves = np.arange(2, 8)[:, np.newaxis]
    phases, sizes = random.uniform(0, 7, waves.shape), random.normal(0, 0.14, waves.shape)
    return (1 + (sizes / waves * np.cos(waves * _ANGLES + phases)).sum(axis=0)).clip(0.6, 1.3)


def _lattice(random: Generator, diameter: float, side: int) -> Array:
    """The points of a square or hexagonal lattice that lie on the field, from its middle out."""
    pitch = diameter * random.choice([1, random.uniform(1, 1.6)])
    turns = random.uniform(0, np.pi) * random.integers(2) + np.array(
        [0, np.pi / random.choice([2, 3])]
    )
    steps = np.mgrid[-20:21, -20:21].reshape(2, -1).T
    offsets = pitch * steps @ np.c_[np.sin(turns), np.cos(turns)]
    offsets = offsets[np.argsort(np.hypot(*offsets.T), kind="stable")]
    points = np.rint(offsets + side / 2).astype(int)
    return points[((points >= 0) & (points < side)).all(axis=1)]


def scatter(random: Generator, layout: Layout, side: int) -> Iterator[tuple[Outline, int, int]]:
    """Place outlines on a square field where there is room, and yield each with its centre's row
    and column.
    """
    taken = np.zeros((side, side), bool)
    placed: list[tuple[Array, float]] = []
    longest = {"disc": 1, "oval": 4, "rod": 5, "seed": 3}.get(layout.family, 1.8)
    stretch = longest ** random.uniform(0.1, 1)
    spots = _lattice(random, layout.diameter, side)
    for spot in spots[: layout.count] if layout.rows else [None] * layout.count:
        diameter = max(4, layout.diameter * np.exp(layout.spread * random.normal()))
        diameter = min(diameter, 2.5 * layout.diameter)
        outline = draw_outline(random, layout.family, diameter, stretch ** random.uniform(0.8, 1.1))
        body = np.argwhere(outline.radial < 1) - len(outline.radial) // 2
        if spot is not None:
            centres = spot[np.newaxis]
        elif placed and random.random() < layout.clumping:
            anchor, size = placed[random.integers(len(placed))]
            turns = random.uniform(0, 2 * np.pi, _TRIES)
            steps = np.linspace(0.2, 0.6 * stretch**0.5, 14) * (size + diameter)
            rays = np.multiply.outer(steps, np.c_[np.sin(turns), np.cos(turns)])
            centres = np.rint(anchor + rays.reshape(-1, 2)).astype(int)
        else:
            centres = random.integers(0, side, (_TRIES, 2))
        centres = centres[((centres >= 0) & (centres < side)).all(axis=1)]
        probes = body[random.integers(len(body), size=100)]
        rows, columns = (centres.T[..., np.newaxis] + probes.T[:, np.newaxis]).clip(0, side - 1)
        free = np.flatnonzero(taken[rows, columns].mean(axis=1) <= layout.overlap)
        if len(free):
            centre = centres[free[0]]
            taken[*(centre + body).clip(0, side - 1).T] = True
            placed.append((centre, diameter))
            yield outline, *centre
