"""A trained model, and how it labels a picture.

The picture is resampled to the model's working scale and passed through the U-Net in overlapping
tiles, so the time is linear in the pixels. For classes, the logits are interpolated back to full
size before the largest is taken, which gives smooth outlines at any scale. For objects, the network
predicts a depth map that the watershed of `objects` splits.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from imgseg.core.image import Image, ImageLike
from imgseg.io.files import PathLike, Source, reading, write_files
from imgseg.io.read import as_image
from imgseg.labels.segments import look_up
from imgseg.nn.unet import SCALES, predict_logits
from imgseg.nn.weights import Layer
from imgseg.runtime.arrays import Array
from imgseg.runtime.threads import parallel_map, spans
from imgseg.segmentation.objects.watershed import number_from_top, resample_labels, watershed
from imgseg.segmentation.result import Segmentation
from imgseg.segmentation.trained.model_file import decode_model, encode_model
from imgseg.segmentation.trained.normalisation import Levels, Normalisation, resize

# These lengths are in the network's pixels. All are multiples of the first, so that every tile is
# pooled on the same grid.
_GRID: int = 2**SCALES
_MARGIN = 96  # The overlap around a tile, which covers the network's receptive field.
_TILE = 1024
_MAX_TILE_LOGITS = 1 << 25  # A tile is made smaller if it would have more logits at full size.

# Baked into stored models: how a depth map, with heights from 0 to 255, is split into objects.
_MIN_PROMINENCE = 80  # A peak must rise this far above its saddle to be an object of its own.
_MIN_PEAK = 145  # The network gives a low peak to an object that it doubts.
_MIN_AREA = 5
_LOGIT_SCALE = 16  # Logits are multiplied by this before they are rounded to bytes.


@dataclass(frozen=True, eq=False)
class Model:
    """A network that was trained on your own pictures. `train` and `read_model` return one.

    Attributes
    ----------
    kind : {"classes", "objects"}
        Whether it gives each pixel a class, or each object a label.
    classes : tuple of int
        The class numbers, as the labels had them. A model for objects has none.
    names : dict of int to str
        The names of those classes that have one.
    scale : float
        The working scale: at 0.5, the network sees pictures at half their width and height.
    bands : int
        The number of bands that a picture must have.
    training : dict
        How it was trained, and its scores on labels that were held out.

    Examples
    --------
    >>> import imgseg
    >>> picture = np.tile(np.repeat([40, 200], 16), (32, 1))
    >>> model = imgseg.train(picture, 1 + (picture > 99), steps=20)
    >>> model.classes, model.predict(picture).labels[9, ::8]
    ((1, 2), array([1, 1, 2, 2], dtype=int32))
    """

    kind: str
    classes: tuple[int, ...]
    names: Mapping[int, str]
    scale: float
    normalisation: Normalisation = field(repr=False)
    layers: Sequence[Layer] = field(repr=False)
    training: Mapping[str, Any] = field(default_factory=dict, repr=False)
    path: str | None = field(default=None, repr=False)  # The file that it was read from, if any.

    def __str__(self) -> str:
        return self.path or repr(self)

    @property
    def bands(self) -> int:
        return self.normalisation.bands

    @property
    def grid(self) -> int:
        """The step, in a picture's pixels, of the grid on which the network pools.

        A part of a picture must start at a multiple of this to get the same labels as in the whole.
        """
        return round(_GRID / self.scale)

    @property
    def margin(self) -> int:
        """How far away, in a picture's pixels, a pixel can still affect the network's output."""
        return round(_MARGIN / self.scale)

    def predict(self, image: ImageLike) -> Segmentation:
        """Label a picture.

        Parameters
        ----------
        image : path, array, Pillow image or Image
            Of any size, with the bands that the model was trained on.

        Returns
        -------
        Segmentation
            Its labels are the class numbers, or objects on a background of 0. Its `confidence`
            is the probability, from 0 to 255, that the model gives to each pixel's label.
        """
        picture = as_image(image)
        return self.predict_part(picture, self.normalisation.levels_for(picture))

    def predict_part(self, image: Image, levels: Levels) -> Segmentation:
        """Label part of a larger picture, scaling its samples as those of the whole.

        `levels` is what `normalisation.levels_for` returns for the whole picture.
        """
        label = self._label_objects if self.kind == "objects" else self._label_classes
        padded = label(self.normalisation.planes(image, levels, self._shrink, self.grid))
        labels, confidence = (each[: image.height, : image.width].copy() for each in padded)
        if image.valid is not None:
            labels *= image.valid
            confidence *= image.valid
        if self.kind == "objects":
            result = Segmentation(image, *number_from_top(labels), background=True)
        else:
            background = 0 in self.classes
            result = Segmentation(
                image, labels, max(self.classes), background=background, fixed=True
            )
        result.names, result.confidence = self.names, confidence
        return result

    def save(self, path: PathLike) -> None:
        """Write the model to a file, which `read_model` and `imgseg segment --model` read.

        Parameters
        ----------
        path : path
            By convention, it ends in .npz.
        """
        write_files({Path(path): self.encode()})

    def encode(self) -> bytes:
        """Return the content of the model's file."""
        return encode_model(vars(self))

    @property
    def _shrink(self) -> float:
        """The factor by which the whole picture is shrunk. Enlarging is left to each tile."""
        return max(1 / self.scale, 1)

    def _label_classes(self, planes: Array) -> tuple[Array, Array]:
        """Return each pixel's class number and confidence."""
        shape = tuple(round(side * self._shrink) for side in planes.shape[1:])
        labels, confidence = np.empty(shape, np.int32), np.empty(shape, np.uint8)
        numbers = np.array(self.classes, np.int32)

        def store(logits: Array, inner: tuple[slice, ...], place: tuple[slice, ...]) -> None:
            inner, place = _scaled(inner, 1 / self.scale), _scaled(place, 1 / self.scale)
            full = [resize(plane, 1 / self.scale)[inner] for plane in logits]
            best, index = full[0], np.zeros(full[0].shape, np.uint8)
            for at, plane in enumerate(full[1:], 1):
                np.maximum(index, (plane > best) * np.uint8(at), out=index)
                best = np.maximum(best, plane)
            labels[place] = numbers.take(index, mode="clip")
            total, odds = np.zeros_like(best), np.empty_like(best)
            for plane in full:
                # The floor avoids subnormal numbers, which are very slow.
                np.maximum(np.subtract(plane, best, out=odds), -20, out=odds)
                total += np.exp(odds, out=odds)
            confidence[place] = 255 / total + 0.5

        self._for_each_tile(planes, store)
        return labels, confidence

    def _label_objects(self, planes: Array) -> tuple[Array, Array]:
        """Return each pixel's object, and the confidence that it is, or is not, part of one."""
        shape = tuple(round(side * max(self.scale, 1)) for side in planes.shape[1:])
        inside, heights = np.empty(shape, np.int8), np.empty(shape, np.uint8)

        def store(logits: Array, inner: tuple[slice, ...], place: tuple[slice, ...]) -> None:
            foreground, depth = logits[0][inner], logits[1][inner]
            inside[place] = np.ceil(_LOGIT_SCALE * foreground).clip(-127, 127)
            heights[place] = (1 + 254 * _sigmoid(depth)) * (foreground > 0)

        self._for_each_tile(planes, store)
        basins, parents, peaks, areas = watershed(heights, _MIN_PROMINENCE)
        kept = (peaks >= _MIN_PEAK) & (areas >= _MIN_AREA)
        labels = look_up((np.cumsum(kept, dtype=np.int32) * kept)[parents], basins, out=basins)
        logits = resize(inside / np.float32(_LOGIT_SCALE), 1 / self.scale)
        confidence = (255 * _sigmoid(np.abs(logits)) + 0.5).astype(np.uint8)
        return resample_labels(labels, inside, confidence.shape), confidence

    def _for_each_tile(
        self, planes: Array, store: Callable[[Array, tuple[slice, ...], tuple[slice, ...]], None]
    ) -> None:
        """Run the network in overlapping tiles, and call `store(logits, inner, place)` for each.

        `logits` is K×h×w. `inner` slices the overlap off them, and `place` slices the same pixels
        out of the whole picture. All three are in the network's pixels.
        """
        zoom = max(self.scale, 1)
        shape = [round(side * zoom) for side in planes.shape[1:]]
        affordable = (_MAX_TILE_LOGITS / max(len(self.classes), 1)) ** 0.5 * self.scale
        side = int(np.clip(affordable // _GRID * _GRID, 2 * _MARGIN, _TILE))

        def run(place: tuple[slice, ...]) -> None:
            outer, inner = with_margin(place, _MARGIN)
            tile = np.stack([resize(plane[_scaled(outer, 1 / zoom)], zoom) for plane in planes])
            # The picture is mirrored at its edges, as it was in training.
            top, left = (_GRID * (each.start == 0) for each in outer)
            bottom, right = (_GRID * (each.stop >= n) for each, n in zip(outer, shape, strict=True))
            padded = np.pad(tile, ((0, 0), (top, bottom), (left, right)), "symmetric")
            store(predict_logits(self.layers, padded)[:, top:, left:], inner, place)

        parallel_map(run, product(*(spans(length, side) for length in shape)))


def read_model(source: Source) -> Model:
    """Read a model that `imgseg train` or `Model.save` wrote.

    The file holds only numbers and text, so reading one cannot run code.

    Parameters
    ----------
    source : path or bytes

    Returns
    -------
    Model

    Examples
    --------
    >>> read_model(b"something else")
    Traceback (most recent call last):
    imgseg.runtime.errors.InputError: is not a model; make one with imgseg train
    """
    with reading(source) as file:
        fields = decode_model(file)
    return Model(**fields, path=None if isinstance(source, bytes) else os.fspath(source))


def apply_model(image: Image, model: Model | Source) -> Segmentation:
    """Label an image by a model or a model file. This is the function in the method table."""
    return (model if isinstance(model, Model) else read_model(model)).predict(image)


def with_margin(
    place: tuple[slice, ...], margin: int
) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """Widen a pair of slices by `margin` pixels on each side.

    Returns the wider slices, and the slices that cut the original rectangle out of the wider one.
    """
    outer = tuple(slice(max(0, each.start - margin), each.stop + margin) for each in place)
    inner = tuple(
        slice(each.start - wide.start, each.stop - wide.start)
        for each, wide in zip(place, outer, strict=True)
    )
    return outer, inner


def _scaled(window: tuple[slice, ...], zoom: float) -> tuple[slice, ...]:
    return tuple(slice(round(each.start * zoom), round(each.stop * zoom)) for each in window)


def _sigmoid(logits: Array) -> Array:
    probabilities: Array = 0.5 + 0.5 * np.tanh(logits / 2)
    return probabilities
