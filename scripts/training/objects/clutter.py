"""Adds to a labelled picture the things that real micrographs hold and that nobody counts.

These are mottled backgrounds, bright specks, fibres, noise, lettering and scale bars. They are
added before preprocessing, so the network also learns what they do to the estimate of the contrast.
"""

import string
from collections.abc import Callable, Iterable

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from imgseg.runtime.arrays import Array
from imgseg.segmentation.objects.preprocessing import MAX_BRIGHTNESS
from scripts.training.objects.scenes import log_uniform, smooth_noise

_UNITS = ("um", "nm", "mm", "min", "kV", "x", "s")


def add_clutter(random: Generator, pixels: Array, labels: Array) -> Array:
    """Return the pixels as H×W×C floats, with one or more kinds of clutter on them."""
    white = 255 if pixels.dtype == np.uint8 else None
    pixels = np.atleast_3d(pixels).astype(np.float32)
    ground, signal, diameter = _measure(random, pixels, labels)
    contrast = np.abs(signal).max()
    mottled, specked, fibrous, noisy, lettered = random.random(5) < (0.45, 0.35, 0.15, 0.35, 0.45)
    if mottled or not (specked or noisy or lettered):
        kinds = random.permutation([_granules, _clouds, _clouds])[: random.integers(1, 3)]
        pixels += _mottle(random, labels, diameter, kinds, 0.05) * signal
    if noisy:
        pixels += random.normal(0, contrast * log_uniform(random, 0.02, 0.15), pixels.shape)
    if fibrous:
        pixels += _fibres(random, labels.shape, diameter) * signal * log_uniform(random, 0.3, 3)
    if specked:
        strength = signal if random.random() < 0.7 else contrast
        pixels += _specks(random, labels.shape, diameter) * strength
    if lettered:
        ink = ground + contrast * log_uniform(random, 1, 20) * random.choice([1, 1, 1, -1])
        pixels += _lettering(random, labels.shape, (0.03, 0.1)) * (ink.clip(0, white) - pixels)
    return pixels.clip(0, white) if white and random.random() < 0.5 else pixels


def add_mottle(random: Generator, pixels: Array, labels: Array) -> Array:
    """Return the pixels as H×W×C floats, with a mottle that is mostly strong and granular."""
    pixels = np.atleast_3d(pixels).astype(np.float32)
    _, signal, diameter = _measure(random, pixels, labels)
    kinds = [_granules, _clouds][: random.choice([1, 1, 2])]
    return pixels + _mottle(random, labels, diameter, kinds, 0.09) * signal


def _measure(random: Generator, pixels: Array, labels: Array) -> tuple[Array, Array, float]:
    """Return the background's colour, the objects' difference from it, and their diameter.

    For an empty picture, the last two are drawn at random.
    """
    ground = np.median(pixels[labels == 0][::7], axis=0)
    if not labels.any():
        diameter = log_uniform(random, 12, 60)
        return ground, pixels.std() * log_uniform(random, 3, 40), diameter
    diameter = np.sqrt(np.count_nonzero(labels) / (len(np.unique(labels)) - 1) * 4 / np.pi)
    return ground, np.median(pixels[labels > 0], axis=0) - ground, diameter


def letter_view(random: Generator, plane: Array, labels: Array) -> None:
    """Draw lettering between the objects of a view's first plane.

    A caption covers so little of a whole picture that few of its views would show it otherwise.
    """
    ink = log_uniform(random, 0.8, MAX_BRIGHTNESS) * random.choice([1, 1, 1, -1])
    opacity = _lettering(random, plane.shape, (0.08, 0.3))[..., 0] * (labels == 0)
    plane += (ink - plane) * ndimage.gaussian_filter(opacity, random.uniform(0, 0.6))


def _mottle(
    random: Generator,
    labels: Array,
    diameter: float,
    kinds: Iterable[Callable[[Generator, int, float], Array]],
    weakest: float,
) -> Array:
    """Return the sum of some kinds of mottle, for objects whose contrast is 1.

    Its standard deviation is from `weakest` to 0.22. It sometimes fades near the objects, as
    granules do around a nucleus.
    """
    height, width = labels.shape
    fields = (kind(random, max(height, width), diameter)[:height, :width] for kind in kinds)
    field = sum((each - each.min()) / each.std() for each in fields)
    field *= log_uniform(random, weakest, 0.22) / field.std()
    if random.random() < 0.4:
        nearness = ndimage.uniform_filter(np.float32(labels > 0), int(diameter) + 1)
        field += (np.quantile(field, 0.3) - field) * (4 * nearness).clip(0, 1)
    return field[..., np.newaxis]


def _granules(random: Generator, side: int, diameter: float) -> Array:
    """Return crowded spots that are finer than the objects, such as yolk or vesicles.

    They vary in brightness and overlap each other, since they lie at many depths.
    """
    width = max(0.7, diameter * log_uniform(random, 0.035, 0.12))
    density = log_uniform(random, 0.06, 0.35) / width**2
    patches = np.exp(random.uniform(0, 0.5) * smooth_noise(random, side, *[2 * diameter] * 2))
    points = np.float32(random.random((side, side), np.float32) < density * patches)
    points[points > 0] = random.lognormal(0, random.uniform(0.4, 0.9), np.count_nonzero(points))
    field = ndimage.gaussian_filter(points, width * np.exp(random.normal(0, 0.08, 2)), truncate=3)

    return field ** random.uniform(0.7, 1.1)


def _clouds(random: Generator, side: int, diameter: float) -> Array:
    """Return smooth noise in up to five octaves, the coarsest of them near the objects' size."""
    size, falloff = diameter * log_uniform(random, 0.4, 3), random.uniform(0.5, 1)
    octaves = range(random.integers(1, 6))
    return sum(smooth_noise(random, side, *[size / 2**n] * 2) * falloff**n for n in octaves)


def _specks(random: Generator, shape: tuple[int, ...], diameter: float) -> Array:
    """Return a few specks, much smaller than the objects and up to a hundred times as bright."""
    y, x = np.ogrid[: shape[0], : shape[1]]
    field = np.zeros(shape, np.float32)
    for _ in range(random.integers(1, 7)):
        row, column = random.uniform(0, shape)
        radius = random.uniform(0.6, np.clip(diameter / 5, 1, 5))
        distance = np.hypot((y - row) * log_uniform(random, 0.7, 1.4), x - column)
        field += (radius + 0.5 - distance).clip(0, 1) * log_uniform(random, 2.5, 100)
    return ndimage.gaussian_filter(field, random.uniform(0, 0.8))[..., np.newaxis]


def _fibres(random: Generator, shape: tuple[int, ...], diameter: float) -> Array:
    """Return a few thin, bent lines, such as lint and scratches."""
    canvas = Image.new("F", shape[::-1])
    for _ in range(random.integers(1, 4)):
        turns = random.uniform(0, 2 * np.pi) + random.normal(0, 0.2, 20).cumsum()
        steps = np.c_[np.cos(turns), np.sin(turns)] * diameter * random.uniform(0.1, 0.4)
        points = random.uniform(0, canvas.size) + steps.cumsum(axis=0)
        width = int(random.uniform(1, max(1, diameter / 7)))
        ImageDraw.Draw(canvas).line(points.ravel().tolist(), 1, width)
    return ndimage.gaussian_filter(np.asarray(canvas), random.uniform(0.4, 1))[..., np.newaxis]


def _lettering(random: Generator, shape: tuple[int, ...], sizes: tuple[float, float]) -> Array:
    """Return the opacity of one or two captions, most of them with a scale bar.

    `sizes` is the range of the letters' height, as a share of the picture's.
    """
    canvas = Image.new("L", shape[::-1])
    draw = ImageDraw.Draw(canvas)
    for _ in range(random.integers(1, 3)):
        size = max(8, min(shape) * log_uniform(random, *sizes))
        x, y = random.uniform(0.1, 0.9, 2) * canvas.size
        text = f"{random.choice([1, 2, 5, 25]) * 10 ** random.integers(3)} {random.choice(_UNITS)}"
        if random.random() < 0.35:
            letters = list(string.ascii_letters + string.digits + ":=.  ")
            text = "".join(random.choice(letters, random.integers(1, 12)))
        draw.fontmode = "1" if random.random() < 0.2 else "L"
        bold = size * random.choice([0, 0.02, 0.05])
        draw.text((x, y), text, 255, ImageFont.load_default(size), "mm", stroke_width=bold)
        if random.random() < 0.8:
            reach, thickness = size * random.uniform(1.3, 4), size * random.uniform(0.1, 0.6)
            y += size * random.choice([-1, 1]) * random.uniform(0.8, 1.2) - thickness / 2
            draw.rectangle((x - reach, y, x + reach, y + thickness), 255)
    return np.asarray(canvas, np.float32)[..., np.newaxis] / 255
