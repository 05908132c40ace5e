"""Drawn pictures of grains, beads, seeds, coins and spots, with their exact labels.

Every trait is drawn at random, so the scenes span more than any camera or microscope gives.
"""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import PIL.Image
from numpy.random import Generator
from scipy import ndimage

from imgseg.runtime.arrays import Array
from scripts.training.objects.shapes import FAMILIES, Layout, Outline, scatter

STYLES = ("flat", "glowing", "matte", "glossy", "coin", "ring")


class Appearance(NamedTuple):
    """What the objects of one scene have in common."""

    style: str
    light: Array  # The direction that it comes from, as rows and columns.
    shading: float
    rim: float  # How much lighter the edge is.
    rim_width: float  # As a share of the radius.
    crease: float  # How much lighter a line along the middle is.
    texture: Array  # A square to cut surfaces from.


def draw_objects(
    seed: int, photos: Sequence[Array], diameter: float | None = None, empty: bool = False
) -> tuple[Array, Array]:
    """Draw a scene, and return its RGB or grey pixels and its labels. Some textures are cut from
    the grey `photos`.
    """
    random = np.random.default_rng(seed)
    diameter = diameter or log_uniform(random, *((6, 44) if random.random() < 0.88 else (44, 170)))
    side = int(np.clip(diameter * random.uniform(6, 11), 144, 224 + diameter * 1.5))
    style = random.choice(STYLES, p=[0.22, 0.13, 0.25, 0.13, 0.2, 0.07])
    ground, colours = _colours(random, style)
    contrast = np.abs(colours - ground).max(axis=1).min()
    pixels = _background(random, photos, side, ground, contrast, diameter)
    labels = np.zeros((side, side), np.int32)
    if not empty:
        layout = _layout(random, style, diameter, side)
        look = _look(random, photos, style, side, diameter, contrast)
        paint, cover, labels = _objects(random, layout, look, colours, side)
        if style in ("matte", "glossy", "coin") and random.random() < 0.6:
            pixels *= _shadows(random, cover, look.light, diameter)
        if diameter > 18 and random.random() < 0.2:
            pixels += _dust(random, side) * (colours[0] - ground)
        pixels = pixels * (1 - cover[..., np.newaxis]) + paint
    return _photograph(random, pixels, contrast, diameter), labels


def draw_fluorescence(seed: int, mitotic: bool = False) -> tuple[Array, Array]:
    """Draw glowing objects on a dark field, and return the float pixels and the labels.

    Unlike `draw_objects`, it has the range of a scientific camera: one object may be a hundred
    times as bright as the next. With `mitotic`, there are a few large objects of like brightness,
    which are as lumpy as condensed chromosomes.
    """
    random = np.random.default_rng(seed)
    diameter = log_uniform(random, 20 if mitotic else 7, 50)
    side = int(np.clip(diameter * random.uniform(7, 12), 160, 320))
    layout = _layout(random, "glowing", diameter, side)
    if random.random() < 0.45 or mitotic:
        layout = layout._replace(count=random.integers(1, 8), clumping=0.15, rows=False)
    span = log_uniform(random, 3, 100) if random.random() < 0.5 and not mitotic else 1.5
    skew, shading = log_uniform(random, 0.5, 4), random.uniform(0, 0.7)
    lumps = smooth_noise(random, side, *[max(1.5, diameter * random.uniform(0.08, 0.22))] * 2)
    lumpiness = _sometimes(random, 0.7, 0.05, 0.55) * min(1, diameter / 20)
    if mitotic:
        strands = smooth_noise(random, side, *diameter * random.uniform((0.09, 0.12), (0.2, 0.35)))
        lumps, lumpiness = np.tanh(1.5 * strands), random.uniform(0.3, 1.1)
        family, spread = random.choice(["blob", "seed", "seed"]), random.uniform(0.05, 0.2)
        layout = layout._replace(family=family, spread=spread, clumping=0.05)
    pixels, labels = np.zeros((side, side), np.float32), np.zeros((side, side), np.int32)
    for label, (outline, row, column) in enumerate(scatter(random, layout, side), 1):
        here, part = _overlap(outline, row, column, side)
        radial = outline.radial[part] * (1 - 0.4 * lumpiness * lumps[here]).clip(0.8)
        cover = (0.5 + (1 - radial) * outline.radius).clip(0, 1) * (labels[here] == 0)
        glow = (1 - shading * radial.clip(0, 1) ** 2) * np.exp(lumpiness * lumps[here])
        pixels[here] += (span ** (random.random() ** skew) * glow - pixels[here]) * cover
        # People outline a clump of chromosomes as a whole, without following its clefts.
        whole = outline.cover[part] * (labels[here] == 0) if mitotic else cover
        labels[here][whole > 0.5] = label
    blurs = (diameter / 30, diameter / 14) if mitotic else (0.4, np.clip(diameter / 16, 0.8, 2))
    pixels = ndimage.gaussian_filter(pixels, random.uniform(*blurs))
    if span < 10:  # Light from outside the focal plane makes a halo.
        pixels += _sometimes(random, 0.4, 0, 0.7) * ndimage.gaussian_filter(pixels, diameter / 2)
    noise = log_uniform(random, 0.01, 0.1 if mitotic else 0.3)
    noise *= np.sqrt(1 + random.random() * pixels)
    return pixels + noise * random.standard_normal(pixels.shape, np.float32), labels


def log_uniform(random: Generator, low: float, high: float) -> float:
    """Draw a number whose logarithm is uniform between those of `low` and `high`."""
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def _sometimes(random: Generator, chance: float, low: float, high: float) -> float:
    return random.uniform(low, high) if random.random() < chance else 0.0


def _layout(random: Generator, style: str, diameter: float, side: int) -> Layout:
    round_share = {"coin": 0.7, "ring": 0.7, "flat": 0.3, "glossy": 0.4}.get(style, 0.05)
    family = "disc" if random.random() < round_share else random.choice(FAMILIES)
    fill = log_uniform(random, 0.02, 0.3) if random.random() < 0.35 else random.uniform(0.2, 1.1)
    count = int(np.clip(fill * (side / diameter) ** 2 * 1.3, 1, 260))
    spread = random.choice([0.02, 0.1, 0.2, 0.35, 0.6], p=[0.2, 0.3, 0.25, 0.15, 0.1])
    overlap = random.choice([0, 0.03, 0.08, 0.18], p=[0.3, 0.3, 0.25, 0.15])
    if random.random() < 0.06:
        return Layout(family, diameter, 0.03, max(2 * count, 20), 0, 0.15, rows=True)
    return Layout(family, diameter, spread, count, random.uniform(0.1, 1), overlap, rows=False)


def _colours(random: Generator, style: str) -> tuple[Array, Array]:
    """Choose the background's colour, and one or more object colours that differ from it."""
    vividness = random.choice([0, 0.15, 0.5], p=[0.45, 0.3, 0.25])
    kinds = 1 if random.random() < 0.75 else random.integers(2, 6)
    while True:
        greys = random.uniform(0.03, 0.95, (1 + kinds, 1))
        colours = (greys + random.uniform(-vividness, vividness, (1 + kinds, 3))).clip(0.02, 1)
        if style == "glowing":
            colours[0] *= 0.2
        if np.abs(colours[1:] - colours[0]).max(axis=1).min() > 0.18:
            return colours[0].astype(np.float32), colours[1:].astype(np.float32)


def smooth_noise(random: Generator, side: int, height: float, width: float) -> Array:
    """Return smooth noise with a standard deviation near 1, and bumps of this height and width."""
    shape = (int(side / max(height, 1)) + 2, int(side / max(width, 1)) + 2)
    coarse = PIL.Image.fromarray(random.standard_normal(shape, np.float32))
    return np.asarray(coarse.resize((side, side), PIL.Image.Resampling.BICUBIC))


def _texture(random: Generator, photos: Sequence[Array], side: int, grain: float) -> Array:
    """Return a texture with a standard deviation near 1: a photo's detail, wood, cloth or plain
    roughness.
    """
    kind = random.choice(["photo", "wood", "cloth", "rough"], p=[0.45, 0.15, 0.05, 0.35])
    if kind == "photo" and photos:
        photo = photos[random.integers(len(photos))]
        cut = min(*photo.shape, int(side * log_uniform(random, 1, 4)))
        top, left = (random.integers(length - cut + 1) for length in photo.shape)
        piece = PIL.Image.fromarray(photo[top : top + cut, left : left + cut])
        surface = np.asarray(piece.resize((side, side)), np.float32)
        surface = surface - ndimage.uniform_filter(surface, int(4 * grain) + 3)
    elif kind == "wood":
        surface = (
            smooth_noise(random, side, grain, 25 * grain)
            + smooth_noise(random, side, 1, 8 * grain) / 2
        )
    elif kind == "cloth":
        wave = np.sin(np.arange(side, dtype=np.float32) * 2 / max(grain, 1))
        surface = wave + wave[:, np.newaxis] + smooth_noise(random, side, 1.5, 1.5) / 2
    else:
        surface = sum(
            smooth_noise(random, side, size, size) for size in (grain, grain / 2, grain / 4)
        )
    return ((surface - surface.mean()) / (surface.std() + 1e-6)).clip(-3, 3)


def _background(
    random: Generator,
    photos: Sequence[Array],
    side: int,
    ground: Array,
    contrast: float,
    diameter: float,
) -> Array:
    change = smooth_noise(random, side, side / 2, side / 2) * _sometimes(random, 0.4, 0, 0.25)
    if random.random() < 0.45:
        grain = log_uniform(random, 1, max(2, diameter / 4))
        change += _texture(random, photos, side, grain) * log_uniform(random, 0.02, 0.2)
    if random.random() < 0.12:  # The edge of a dish, a tray or a sheet of paper.
        y, x = (steps - random.uniform(0.3, 0.7) * side for steps in np.ogrid[:side, :side])
        reach = np.hypot(y, x) if random.random() < 0.5 else np.maximum(abs(y), abs(x))
        beyond = reach - max(side * random.uniform(0.4, 0.7), 2.5 * diameter)
        edge = beyond.clip(0, 1) if random.random() < 0.6 else np.exp(-((beyond / 2) ** 2))
        change += edge * random.uniform(-1, 1)
    tint = (ground + 0.2) / (ground.max() + 0.2)
    return ground + contrast * change[..., np.newaxis] * tint


def _look(
    random: Generator,
    photos: Sequence[Array],
    style: str,
    side: int,
    diameter: float,
    contrast: float,
) -> Appearance:
    turn = random.uniform(0, 2 * np.pi)
    light = np.array([np.sin(turn), np.cos(turn)], np.float32) * random.uniform(0, 1)
    roughness = random.uniform(0.1, 0.5) if style == "coin" else _sometimes(random, 0.6, 0, 0.25)
    texture = _texture(random, photos, side, max(1, diameter * log_uniform(random, 0.04, 0.25)))
    rim = _sometimes(random, 0.7 if style == "coin" else 0.25, -0.6, 0.4)
    crease = _sometimes(random, 0.15, -0.4, 0.2)
    if style == "flat" and random.random() < 0.7:
        roughness = rim = crease = 0
    shading, rim_width = random.uniform(0.1, 0.8), random.uniform(0.06, 0.25)
    return Appearance(style, light, shading, rim, rim_width, crease, texture * roughness * contrast)


def _objects(
    random: Generator, layout: Layout, look: Appearance, colours: Array, side: int
) -> tuple[Array, Array, Array]:
    """Paint the objects. Return their premultiplied colours, their opacity, and their labels."""
    paint, cover = np.zeros((side, side, 3), np.float32), np.zeros((side, side), np.float32)
    labels, nearest = np.zeros((side, side), np.int32), np.full((side, side), np.inf, np.float32)
    variety = _sometimes(random, 0.8, 0, 0.2)
    # Where no edge would show which lies on top, objects share their overlap evenly.
    stacked = look.style not in ("flat", "glowing") and random.random() < 0.6
    jagged = look.style == "flat" and random.random() < 0.4
    for label, (outline, row, column) in enumerate(scatter(random, layout, side), 1):
        colour = colours[random.integers(len(colours))] * (1 + variety * random.uniform(-1, 1))
        surface, opacity = _surface(random, outline, look, colour)
        opacity = outline.radial < 1 if jagged else opacity
        here, part = _overlap(outline, row, column, side)
        depth = (outline.radial[part] - 1) * outline.radius
        wins = (depth < nearest[here]) | stacked
        opacity = opacity[part] * np.where(wins, 1, 1 - cover[here])
        paint[here] += (surface[part] - paint[here]) * opacity[..., np.newaxis]
        cover[here] += (1 - cover[here]) * opacity
        labels[here][wins & (depth < 0)] = label
        nearest[here] = np.minimum(nearest[here], depth)
    return paint, cover, labels


def _overlap(outline: Outline, row: int, column: int, side: int) -> tuple[tuple[slice, ...], ...]:
    """Return where an outline with this centre lies on the field, and which part of it that is."""
    reach = len(outline.radial) // 2
    top, left = row - reach, column - reach
    here = np.s_[max(top, 0) : row + reach + 1, max(left, 0) : column + reach + 1]
    return here, np.s_[max(-top, 0) : side - top, max(-left, 0) : side - left]


def _surface(
    random: Generator, outline: Outline, look: Appearance, colour: Array
) -> tuple[Array, Array]:
    """Return one object's shaded colours and its opacity."""
    size = len(outline.radial)
    radial, opacity = np.minimum(outline.radial, 1), outline.cover
    dome = np.sqrt(1 - radial**2)
    steps = (np.arange(size, dtype=np.float32) - size // 2) / outline.radius
    y, x = steps[:, np.newaxis], steps
    gain = 1 + look.rim * np.exp(-(((1 - radial) / look.rim_width) ** 2))
    if look.style != "coin":
        gain += look.crease * np.exp(-((outline.across / 0.15) ** 2)) * dome
    places = [(np.arange(size) + random.integers(999)) % len(look.texture) for _ in "yx"]
    extra = look.texture[np.ix_(*places)]
    facing = (y * look.light[0] + x * look.light[1]) / np.maximum(np.hypot(y, x), 0.01) * radial
    if look.style == "glowing":
        opacity = opacity * (1 - look.shading * radial**2)
    elif look.style == "ring":
        opacity = opacity * (1 - (0.3 + 0.8 * look.shading) * (1 - radial**4))
    elif look.style == "coin":
        gain += 0.4 * look.shading * facing * (0.5 + radial**8)
        gain += 0.6 * look.crease * (radial < 0.7)  # A coin of two metals.
    elif look.style != "flat":
        gain *= 1 + look.shading * (0.8 * dome - 0.6 + 0.6 * facing)
    if look.style == "glossy":
        glint = (y - look.light[0] / 2) ** 2 + (x - look.light[1] / 2) ** 2
        extra = extra + 0.7 * np.exp(-glint / (1.5 * look.rim_width) ** 2)
    return colour * gain[..., np.newaxis] + extra[..., np.newaxis], opacity


def _shadows(random: Generator, cover: Array, light: Array, diameter: float) -> Array:
    cast = ndimage.shift(cover, np.rint(-light * diameter * random.uniform(0.05, 0.35)), order=0)
    soft = ndimage.gaussian_filter(cast, diameter * random.uniform(0.02, 0.12), truncate=2.5)
    return 1 - random.uniform(0.15, 0.7) * soft[..., np.newaxis]


def _dust(random: Generator, side: int) -> Array:
    specks = np.zeros((side, side), np.float32)
    count = random.integers(3, 60)
    specks[*random.integers(side, size=(2, count))] = random.uniform(0.5, 3, count)
    return ndimage.gaussian_filter(specks, 0.7)[..., np.newaxis]


def _photograph(random: Generator, pixels: Array, contrast: float, diameter: float) -> Array:
    """Imitate a camera, by adding uneven light, blur, noise and JPEG artefacts."""
    side = len(pixels)
    if np.ptp(pixels[::8, ::8], axis=2).max() < 1e-4:
        pixels = pixels[..., :1]
    steps = np.linspace(-1, 1, side, dtype=np.float32)
    y, x = steps[:, np.newaxis] + random.uniform(-0.5, 0.5), steps + random.uniform(-0.5, 0.5)
    turn = random.uniform(0, 2 * np.pi)
    ramp = y * np.sin(turn) + x * np.cos(turn)
    light = np.exp(_sometimes(random, 0.4, 0, 0.6) * ramp)
    light *= np.exp(-_sometimes(random, 0.3, 0, 0.5) * (y * y + x * x))
    haze = _sometimes(random, 0.2, 0, 1) * contrast * (ramp - ramp.min())
    pixels = (pixels * light[..., np.newaxis] + haze[..., np.newaxis]).astype(np.float32)
    if blur := _sometimes(random, 0.7, 0.3, np.clip(diameter / 12, 0.9, 2.5)):
        pixels = ndimage.gaussian_filter(pixels, (blur, blur, 0), truncate=3)
    if random.random() < 0.9:
        noise = random.standard_normal(pixels.shape, np.float32)
        if random.random() < 0.25:
            noise = 2 * ndimage.gaussian_filter(noise, (*[random.uniform(0.5, 1.3)] * 2, 0))
        pixels += noise * contrast * log_uniform(random, 0.008, 0.3)
    if random.random() < 0.08:  # Hot pixels.
        pixels[*random.integers(side, size=(2, random.integers(1, 60)))] += contrast
    exposure = 255 / max(1, np.quantile(pixels[::4, ::4], 0.9))
    picture = np.rint(pixels * exposure).clip(0, 255).astype(np.uint8).squeeze()
    if random.random() < 0.25:
        file = io.BytesIO()
        PIL.Image.fromarray(picture).save(file, "jpeg", quality=int(random.integers(40, 95)))
        return np.asarray(PIL.Image.open(file))
    return picture
