"""The training pictures: windows around objects in BSDS500 train, and around composed objects."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import PIL.Image
from numpy.random import Generator
from scipy import ndimage

from imgseg.runtime.arrays import Array
from imgseg.segmentation.cutout.embeddings import interpolation_matrix
from imgseg.segmentation.cutout.hints import Crop, bounding_box, resized
from scripts.training.cutout.scenes import (
    compose,
    drawn_bust,
    drawn_product,
    grown_box,
    lifted,
    wall_and_table,
)

Tokens = Callable[[Array, int], Array]  # It runs DINOv2 on RGB pixels, with this many patches.
Photo = tuple[Array, Array]  # A photo's pixels, and its T×H×W ground truths.

# DINOv2 sees this many patches of a photo, and of a composed picture.
_PHOTO_PATCHES, _COMPOSED_PATCHES = 784, 256


class ObjectPicture(NamedTuple):
    """A picture with one object to cut out."""

    pixels: Array
    truth: Array  # H×W, from 0 to 1.
    tokens: Array | None
    weight: float  # How often it is drawn.
    is_subject: bool  # Whether `cutout` should find this object without any hint.
    is_whole: bool  # Whether it is uncropped, as a picture with no box is.


def random_box(random: Generator, truth: Array) -> tuple[int, int, int, int]:
    """Draw a box around the object as a person might: tight or loose, and uneven."""
    margin = random.choice([0.015, random.uniform(0, 0.13), random.uniform(0.05, 0.2)])
    return grown_box(truth > 0.5, margin * random.normal(1, random.uniform(0, 0.5), 4).clip(0))


def objects_of(truths: Array) -> list[tuple[Array, float]]:
    """Find the objects among the regions that several people drew on a photo.

    Returns each object's mean mask, and a weight that says how clearly it is an object.
    """
    drawn = []
    for person, truth in enumerate(truths):
        numbers = np.unique(truth)
        framed = [_frame_share(truth == number) > 0.1 for number in numbers]
        groups, count = ndimage.label(~np.isin(truth, numbers[framed]))
        masks = [truth == number for number in numbers]
        masks += [groups == number for number in range(1, count + 1)]
        drawn += [(person, mask) for mask in masks if 0.012 < mask.mean() < 0.6]
    drawn = [(person, mask) for person, mask in drawn if _frame_share(mask) < 0.3]
    if not drawn:
        return []
    flat = np.float32([mask[::3, ::3].ravel() for _, mask in drawn])
    shared = flat @ flat.T
    matches = shared / (np.add.outer(flat.sum(axis=1), flat.sum(axis=1)) - shared) > 0.75
    people = np.array([person for person, _ in drawn])
    support = np.array([len(set(people[row])) for row in matches]) / len(truths)
    objects, taken = [], np.zeros(len(drawn), bool)
    for index in np.argsort(-support, kind="stable"):
        if not taken[index] and support[index] > 0.25:
            taken |= matches[index]
            mean = np.mean([drawn[other][1] for other in np.flatnonzero(matches[index])], axis=0)
            clear = 0.4 if _frame_share(mean > 0.5) else 1
            size = min(mean.mean() / 0.03, 1)
            objects.append((np.float32(mean), float(support[index] * clear * size)))
    return objects


def photographed(
    random: Generator, photos: Sequence[Photo], tokens: Tokens
) -> Iterator[ObjectPicture]:
    """Yield several windows around each object of each photo, and some photos whole."""
    for pixels, truths in photos:
        grid, objects = tokens(pixels, _PHOTO_PATCHES), objects_of(truths)
        for truth, weight in objects:
            views = round(2.4 * weight + 0.15)
            for view in range(views):
                window = Crop.around(random_box(random, truth), truth.shape)
                part = pixels[window.slices], truth[window.slices], _crop(grid, window, truth.shape)
                part = _varied(random, *part) if view else part
                yield ObjectPicture(*part, weight / views, False, False)
        sizes = [weight * truth.sum() for truth, weight in objects]
        for index in np.argsort(sizes)[-2:]:
            truth, weight = objects[index]
            alone = sizes[index] > 0.5 * sum(sizes)
            if weight > 0.3:
                yield ObjectPicture(pixels, truth, grid, weight / 3, alone, True)
            if weight > 0.3 and sizes[index] > 0.4 * sum(sizes):
                for _ in range(2):
                    window = _portrait_window(random, truth)
                    part = pixels[window.slices], truth[window.slices]
                    part = _varied(random, *part, _crop(grid, window, truth.shape))
                    yield ObjectPicture(*part, weight / 2, True, True)


def composed(
    random: Generator, photos: Sequence[Photo], tokens: Tokens, count: int
) -> Iterator[ObjectPicture]:
    """Yield pictures of drawn or cut-out objects on plain and on photographic backgrounds."""
    pictures = [pixels for pixels, _ in photos]
    cut_outs = [
        lifted(pixels, truth > 0.5)
        for pixels, truths in photos
        for truth, weight in objects_of(truths)
        if weight > 0.6
    ]
    for index in range(count):
        is_whole, is_plain = random.random() < 0.45, random.random() < 0.5
        things = [
            drawn_product(random, pictures) if random.random() < 0.6 else _pick(random, cut_outs)
            for _ in range(random.choice([1, 1, 1, 2, 3]) if is_whole and is_plain else 1)
        ]
        size = tuple(map(int, random.integers(220, 420, 2)))
        extent = random.uniform(0.3, 0.95) if is_whole else random.uniform(0.6, 0.97)
        photo = None if is_plain else _pick(random, pictures)
        # A table reaches the bottom edge as a portrait's subject does, but must be left behind.
        if is_whole and random.random() < 0.6:
            photo = wall_and_table(random, pictures)
        pixels, truth = compose(random, things, photo, size, extent)
        if is_plain and random.random() < 0.15:
            pixels, truth = _flattened(random, pixels, truth)
        if random.random() < 0.1:  # The frame cuts it off.
            bottom = int(np.interp(random.uniform(0.7, 1), (0, 1), bounding_box(truth > 0.5)[1::2]))
            pixels, truth = pixels[:bottom], truth[:bottom]
        if not is_whole:
            window = Crop.around(random_box(random, truth), truth.shape)
            pixels, truth = pixels[window.slices], truth[window.slices]
        grid = tokens(pixels, _COMPOSED_PATCHES) if index % 3 == 0 else None
        yield ObjectPicture(pixels, truth, grid, 0.3, True, is_whole)


def portraits(
    random: Generator, photos: Sequence[Photo], tokens: Tokens, count: int
) -> Iterator[ObjectPicture]:
    """Yield pictures of drawn busts that the bottom edge cuts off, as it does in a portrait."""
    pictures = [pixels for pixels, _ in photos]
    for index in range(count):
        photo = None if random.random() < 0.3 else _pick(random, pictures)
        size = tuple(map(int, random.integers(300, 420, 2)))
        bust = drawn_bust(random, pictures)
        pixels, truth = compose(random, [bust], photo, size, random.uniform(0.6, 0.97))
        window = _portrait_window(random, truth, min_share=0.75)
        pixels, truth = pixels[window.slices], truth[window.slices]
        grid = tokens(pixels, _COMPOSED_PATCHES) if index % 4 == 0 else None
        yield ObjectPicture(pixels, truth, grid, 0.3, True, True)


def _portrait_window(random: Generator, truth: Array, min_share: float = 0.55) -> Crop:
    """Frame an object so that the bottom edge cuts it, leaving at least `min_share` of its height.

    Now and then the sides cut it too, as they do a pair of shoulders.
    """
    _, top, _, bottom = bounding_box(truth > 0.5)
    cut = top + max(round((bottom - top) * random.uniform(min_share, 0.97)), 1)
    margins = random.uniform((-0.08, 0.03, -0.08, 0), (0.6, 0.4, 0.6, 0))
    return Crop((*grown_box(truth[:cut] > 0.5, margins)[:3], cut))


def _pick(random: Generator, items: Sequence):
    return items[random.integers(len(items))]


def _flattened(random: Generator, pixels: Array, truth: Array) -> tuple[Array, Array]:
    """Make a picture look like a drawing: few colours on a flat ground, perhaps tiny or noisy."""
    size = tuple(int(side * random.choice([0.2, 0.5, 1])) for side in truth.shape[::-1])
    flat = PIL.Image.fromarray(resized(pixels, size)).quantize(int(random.integers(1, 6)))
    truth = np.float32(resized(truth, size) > 0.5)
    flat = np.where(truth[..., np.newaxis], flat.convert("RGB"), random.integers(256, size=3))
    noise = random.choice([0, 0, 4, 12]) * random.standard_normal(flat.shape)
    return np.uint8((flat + noise).clip(0, 255)), truth


def _frame_share(mask: Array) -> float:
    """Return how much of the picture's border a mask touches, relative to its box's perimeter."""
    touching = mask[[0, -1]].sum() + mask[:, [0, -1]].sum()
    return touching / (2 * (mask.any(axis=0).sum() + mask.any(axis=1).sum()))


def _crop(grid: Array, window: Crop, shape: tuple[int, ...]) -> Array:
    """Resample a photo's tokens to cover a window, which saves a DINOv2 run per object."""
    for axis, (part, side) in enumerate(zip(window.slices, shape, strict=True), 1):
        cells = grid.shape[axis]
        count = max(round((part.stop - part.start) / side * cells * 1.3), 2)
        positions = np.linspace(part.start, part.stop, 2 * count + 1)[1::2] / side * cells
        weights = interpolation_matrix(positions, cells)
        grid = np.moveaxis(np.tensordot(weights, grid, (1, axis)), 0, axis)
    return grid


def _varied(random: Generator, pixels: Array, truth: Array, grid: Array) -> tuple[Array, ...]:
    """Mirror, resize and tint a picture at random, so that it divides into other regions."""
    if random.random() < 0.7:
        pixels, truth, grid = pixels[:, ::-1], truth[:, ::-1], grid[:, :, ::-1]
    scale = min(random.uniform(0.7, 1.6), (100_000 / truth.size) ** 0.5)
    size = tuple(round(side * scale * random.uniform(0.9, 1.1)) for side in truth.shape[::-1])
    levels = resized(pixels, size) / np.float32(255)
    grey = levels.mean(axis=2, keepdims=True)
    levels = (grey + random.uniform(0.3, 1.4) * (levels - grey)).clip(0, 1)
    levels **= random.uniform(0.75, 1.3) * random.uniform(0.93, 1.07, 3)
    return np.uint8(255 * levels), resized(np.ascontiguousarray(truth), size), grid
