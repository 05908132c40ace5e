"""The labelled pictures: checking them, choosing a working scale, and holding some labels out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from imgseg.annotations.files import read_labels
from imgseg.annotations.scribbles import read_markers
from imgseg.core.image import Image
from imgseg.core.label_map import LabelMap, as_labels, is_void
from imgseg.io.files import Source, is_source
from imgseg.io.formats import named_as_json
from imgseg.io.read import as_image
from imgseg.labels.components import split_binary_mask
from imgseg.labels.segments import relabel_sequential
from imgseg.runtime.arrays import Array, spread_evenly
from imgseg.runtime.errors import InputError, check_choice, check_same_size
from imgseg.runtime.threads import cached, spans
from imgseg.segmentation.trained.model_file import (
    KINDS,
    MAX_CLASS_NUMBER,
    MAX_CLASSES,
    WORKING_SCALES,
)
from imgseg.segmentation.trained.normalisation import (
    Normalisation,
    count_bands,
    fit_normalisation,
)

_POINTS = 2048  # Each class of each picture is represented by at most this many of its pixels.

# These lengths are in the network's pixels, and set the working scale.
_MEDIAN_DIAMETER, _SMALL_DIAMETER = 17, 7  # The median object, and the tenth percentile.
_DETAIL = 3  # The distance over which the picture changes around the labels.
_MIN_SIDE = 128  # No picture is shrunk below this.
_CHANGE = 0.3  # A picture has changed when its variogram reaches this share of its variance.

_HELD_OUT_SHARE, _MAX_HELD_OUT_SHARE = 0.15, 0.35  # Of each class's labelled pixels.
_BLOCK_SIDES = {"classes": 64, "objects": 128}  # Labels are held out in squares of this side.
_MAX_BLOCKS = 40  # This bounds the time that scoring takes.


class Example(NamedTuple):
    """A picture with its labels."""

    image: Image
    # H×W uint8: 0 where a pixel is unlabelled, and otherwise 1 plus the index of its class. For
    # objects, the two classes are the background and the foreground.
    codes: Array
    objects: Array | None = None  # H×W int32: the objects, numbered from 1.


class Block(NamedTuple):
    """A rectangle in one training picture, given by that picture's index and a pair of slices."""

    example: int
    window: tuple[slice, ...]


@dataclass(frozen=True)
class TrainingSet:
    """The training pictures with their checked labels. `gather_examples` makes one."""

    kind: str
    examples: Sequence[Example]
    classes: tuple[int, ...]  # The class numbers, in order. There are none for objects.
    names: Mapping[int, str]

    @property
    def outputs(self) -> int:
        """The number of the network's outputs: one for each class, or two for objects."""
        return len(self.classes) or 2

    @property
    def objects(self) -> int:
        """The number of labelled objects."""
        return sum(int(each.objects.max()) for each in self.examples if each.objects is not None)

    @cached
    def counts(self) -> Array:
        """The number of labelled pixels, as pictures×classes."""
        return np.array([count_codes(each.codes, self.outputs) for each in self.examples])

    @cached
    def points(self) -> list[list[Array]]:
        """For each picture and class, the rows and columns of some labelled pixels, as 2×n."""
        return [points_by_class(each.codes, self.outputs) for each in self.examples]

    def class_means(self) -> Array:
        """The mean colours, as pictures×classes×bands, with NaN where a picture lacks a class."""
        means = np.full((*self.counts.shape, self.examples[0].image.bands), np.nan)
        for picture, index in np.argwhere(self.counts):
            image, (y, x) = self.examples[picture].image, self.points[picture][index]
            means[picture, index] = image.samples[y, x, : image.bands].mean(axis=0, dtype=float)
        return means

    def describe(self, numbers: Sequence[int]) -> str:
        """Name some classes in a message."""
        named = [f"{n} ({self.names[n]})" if n in self.names else str(n) for n in numbers]
        return f"class{'es' * (len(named) > 1)} {', '.join(named)}"


def gather_examples(
    images: Sequence[Any],
    labels: Sequence[Any],
    kind: str,
    names: Mapping[int, str] = {},
    background: bool = False,
) -> TrainingSet:
    """Pair pictures with their labels, and raise an `InputError` if they cannot teach anything.

    A picture is left out if its labels are None or mark nothing. With `background`, 0 is a class.
    """
    check_choice("kind", kind, KINDS)
    if len(images) != len(labels):
        raise InputError(
            f"there are {len(images)} pictures and {len(labels)} label maps; give one for each, "
            "or None for a picture without labels"
        )
    labelled = []
    for at, (picture, given) in enumerate(zip(images, labels, strict=True)):
        if given is not None:
            image = as_image(picture)
            if is_source(given):
                numbers = as_labels(_read(given, image, kind, names, background))
            else:
                numbers = as_labels(given)
            check_same_size(
                f"label map {at + 1}", numbers.shape, "its picture", (image.height, image.width)
            )
            known = ~is_void(numbers) & (kind == "objects" or background or numbers != 0)
            known = known if image.valid is None else known & image.valid
            if known.any():
                labelled.append((image, numbers, known))
    _check_pictures([image for image, _, _ in labelled])
    if kind == "objects":
        found = TrainingSet(kind, [_object_example(*each) for each in labelled], (), {})
        if not found.counts[:, 1].any():
            raise InputError("the labels hold no object; give each object a number other than 0")
        if not found.counts[:, 0].any() and found.objects == len(found.examples):
            raise InputError("one object covers all that is labelled; give the background 0")
        return found
    classes = sorted({n for _, ids, known in labelled for n in np.unique(ids[known]).tolist()})
    _check_classes(classes)
    examples = []
    for image, numbers, known in labelled:
        codes = np.zeros(known.shape, np.uint8)
        codes[known] = 1 + np.searchsorted(classes, numbers[known].astype(np.int64))
        examples.append(Example(image, codes))
    return TrainingSet(kind, examples, tuple(classes), {n: names[n] for n in classes if n in names})


def _read(
    source: Source, image: Image, kind: str, names: Mapping[int, str], background: bool
) -> Array:
    """Read a file of labels. Annotations are rasterised on the picture's grid."""
    is_annotation = not isinstance(source, bytes) and named_as_json(Path(source))
    if kind == "classes" and not (background or is_annotation):
        return read_markers(source)
    numbers = {name: number for number, name in names.items()}
    return read_labels(source, read_as=kind, names=numbers or None, image=image)


def _check_pictures(images: Sequence[Image]) -> None:
    if not images:
        raise InputError("the labels mark nothing; mark some pixels with values other than 0")
    if len(bands := sorted({image.bands for image in images})) > 1:
        raise InputError(
            f"some pictures have {count_bands(bands[0])} and others {bands[-1]}; train on one "
            "kind, or choose the same bands of each with `bands`"
        )
    colours = np.concatenate([_extremes(image) for image in images])
    if (colours == colours[0]).all():
        raise InputError("the pictures are one flat colour, so there is nothing to learn from")


def _extremes(image: Image) -> Array:
    """Return the lowest and the highest valid value of each band, as 2×C."""
    bands = (image.samples[..., band] for band in range(image.bands))
    valid = (band if image.valid is None else band[image.valid] for band in bands)
    return np.array([(values.min(), values.max()) for values in valid], float).T


def _check_classes(classes: Sequence[int]) -> None:
    if len(classes) == 1:
        raise InputError(
            f"the labels mark only class {classes[0]}, so there is nothing to tell it from; mark "
            "a second class, such as the background"
        )
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"the labels have {len(classes):,} values, and a model holds at most {MAX_CLASSES} "
            'classes; if each value is an object, train for "objects"'
        )
    if wrong := [number for number in classes if not 0 <= number <= MAX_CLASS_NUMBER]:
        raise InputError(
            f"the labels have the class {wrong[0]}; number the classes from 1, and give "
            "unlabelled pixels 0"
        )


def _object_example(image: Image, numbers: Array, known: Array) -> Example:
    objects, _ = relabel_sequential(split_binary_mask(LabelMap(np.where(known, numbers, 0))).labels)
    return Example(image, known * (np.uint8(1) + (objects > 0)), objects)


def count_codes(codes: Array, classes: int) -> Array:
    """Count each class's pixels in a map where 0 is unlabelled and the classes count from 1."""
    return np.bincount(codes[codes > 0], minlength=classes + 1)[1:]


def points_by_class(codes: Array, classes: int) -> list[Array]:
    """For each class, return the rows and columns of some of its pixels, as 2×n."""
    positions = (np.flatnonzero(codes == code) for code in range(1, classes + 1))
    return [
        np.array(np.divmod(each[spread_evenly(len(each), _POINTS)], codes.shape[1]))
        for each in positions
    ]


# The normalisation and the working scale.


def choose_normalisation(data: TrainingSet) -> Normalisation:
    """Choose how to scale the pictures' samples for the network.

    Classes may be told apart by absolute values, so they may get one scaling for all pictures. For
    objects, each picture is always scaled by its own range.
    """
    class_means = data.class_means() if data.kind == "classes" else None
    return fit_normalisation([each.image for each in data.examples], class_means)


def choose_scale(data: TrainingSet, normalisation: Normalisation) -> float:
    """Return the smallest zoom factor at which the network still resolves what is labelled.

    A coarse scale is quicker, and lets the network see more of each pixel's surroundings.
    """
    if data.kind == "objects":
        diameters = np.concatenate([object_diameters(each)[1:] for each in data.examples])
        small, median = np.quantile(diameters, (0.1, 0.5))
        wanted = max(_MEDIAN_DIAMETER / median, _SMALL_DIAMETER / max(small, median / 4))
    else:
        side = max(min(each.codes.shape) for each in data.examples)
        # Even a smooth picture has some sharp outlines, so it is shrunk less than in proportion.
        by_detail = (_DETAIL / _detail_size(data, normalisation)) ** 0.75
        wanted = min(1, max(by_detail, _MIN_SIDE / side))
    return min(WORKING_SCALES, key=lambda scale: abs(np.log(scale / wanted)))


def object_diameters(example: Example) -> Array:
    """Return, for each label from 0, the diameter of a circle of the same area."""
    assert example.objects is not None
    diameters: Array = 2 * np.sqrt(np.bincount(example.objects.ravel()) / np.pi)
    return diameters


def _detail_size(data: TrainingSet, normalisation: Normalisation) -> float:
    """Return the distance in pixels over which the picture changes around the finest class.

    This reads each class's variogram: the mean squared difference between its labelled pixels and
    those at a given distance. Thin structures and fine textures both make it rise early. It needs
    no outlines, so scribbles serve as well as masks.
    """
    lags = np.unique(np.round(2 ** np.arange(0, 6.5, 0.5)).astype(int))
    variograms = np.zeros((data.outputs, len(lags)))
    colours: list[list[Array]] = [[] for _ in range(data.outputs)]
    for example, points in zip(data.examples, data.points, strict=True):
        image = example.image
        levels = normalisation.levels_for(image)
        for index, (y, x) in enumerate(points):
            here = (
                levels.standardise(image.samples[y, x, : image.bands]) @ normalisation.projection.T
            )
            colours[index].append(here)
            for (at, lag), (dy, dx) in product(enumerate(lags), ((0, 1), (1, 0), (0, -1), (-1, 0))):
                far = (
                    (y + lag * dy).clip(0, image.height - 1),
                    (x + lag * dx).clip(0, image.width - 1),
                )
                usable = slice(None) if image.valid is None else image.valid[far]
                there = levels.standardise(image.samples[far][usable, : image.bands])
                differences = there @ normalisation.projection.T - here[usable]
                variograms[index, at] += np.square(differences).sum() / 8
    by_class = [np.concatenate(each) for each in colours]
    variance = np.var([each.mean(axis=0) for each in by_class], axis=0).sum()
    variance += np.mean([each.var(axis=0).sum() for each in by_class])
    steepest = (variograms / [[len(each)] for each in by_class]).max(axis=0)
    return float(np.interp(_CHANGE * variance, np.maximum.accumulate(steepest), lags))


# Holding labels out.


def choose_held_out(data: TrainingSet, scale: float, random: Generator) -> list[Block]:
    """Choose square blocks whose labels are kept from training, to score the model on.

    Neighbouring pixels are nearly copies of each other, so single pixels would flatter the model.
    No class loses much of its labels, and so a class that lies in one block is not scored.
    """
    blocks, counts = [], []
    for at, example in enumerate(data.examples):
        height, width = example.codes.shape
        side = max(1, min(round(_BLOCK_SIDES[data.kind] / scale), max(height, width) // 4))
        for window in product(spans(height, side), spans(width, side)):
            if example.codes[window].any():
                blocks.append(Block(at, window))
                counts.append(count_codes(example.codes[window], data.outputs))
    totals = data.counts.sum(axis=0)
    shares, order = np.array(counts) / np.maximum(totals, 1), random.permutation(len(blocks))
    chosen: list[int] = []
    held = np.zeros(data.outputs)
    for _ in range(_MAX_BLOCKS):
        allowed = order[(held + shares[order] <= _MAX_HELD_OUT_SHARE).all(axis=1)]
        needy = [c for c in np.argsort(held, kind="stable") if held[c] < _HELD_OUT_SHARE]
        block = next((at for c in needy for at in allowed[shares[allowed, c] > 0][:1]), None)
        if block is None:
            break
        chosen.append(block)
        held, order = held + shares[block], order[order != block]
    return [blocks[at] for at in chosen]
