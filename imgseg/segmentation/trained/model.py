"""A trained model, and how it labels a picture.

The picture is resampled to the model's working scale and passed through the U-Net in overlapping
tiles, so the time is linear in the pixels. For classes, the logits are interpolated back to full
size before the largest is taken, which gives smooth outlines at any scale. For objects, the network
predicts a depth map that the watershed of `objects` splits.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from imgseg.core.image import Image, ImageLike
from imgseg.io.files import PathLike, Source, reading, write_files
from imgseg.io.read import as_image
from imgseg.labels.segments import look_up
from imgseg.nn.unet import GRID, MARGIN, Patch, for_each_tile, predict_logits
from imgseg.nn.weights import Layer
from imgseg.runtime.arrays import Array
from imgseg.runtime.threads import parallel_map, spans
from imgseg.segmentation.objects.network import LOGIT_SCALE, ObjectMaps
from imgseg.segmentation.objects.watershed import number_from_top, resample_labels, watershed
from imgseg.segmentation.result import Segmentation
from imgseg.segmentation.trained.model_file import decode_model, encode_model
from imgseg.segmentation.trained.normalisation import Levels, Normalisation, resize

_MAX_TILE_LOGITS = 1 << 25  # A tile is made smaller if it would have more logits at full size.
_BAND_ROWS = 128  # Classes are chosen for this many rows at a time, which stay in the cache.

# Baked into stored models: how a depth map, with heights from 0 to 255, is split into objects.
_MIN_PROMINENCE = 80  # A peak must rise this far above its saddle to be an object of its own.
_MIN_PEAK = 145  # The network gives a low peak to an object that it doubts.
_MIN_AREA = 5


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
        return round(GRID / self.scale)

    @property
    def margin(self) -> int:
        """How far away, in a picture's pixels, a pixel can still affect the network's output."""
        return round(MARGIN / self.scale)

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

        def store(logits: Array, tile: Patch) -> None:
            place, _, inner = tile.scaled(1 / self.scale)
            full = [resize(plane, 1 / self.scale)[inner] for plane in logits]

            def store_rows(rows: slice) -> None:
                index, probability = _most_probable([plane[rows] for plane in full])
                labels[place][rows] = numbers.take(index, mode="clip")
                confidence[place][rows] = probability

            parallel_map(store_rows, spans(len(full[0]), _BAND_ROWS))

        self._predict_tiles(planes, store)
        return labels, confidence

    def _label_objects(self, planes: Array) -> tuple[Array, Array]:
        """Return each pixel's object, and the confidence that it is, or is not, part of one."""
        shape = tuple(round(side * max(self.scale, 1)) for side in planes.shape[1:])
        inside, heights = maps = ObjectMaps.empty(shape)
        self._predict_tiles(planes, maps.store)
        basins, parents, peaks, areas = watershed(heights, _MIN_PROMINENCE)
        kept = (peaks >= _MIN_PEAK) & (areas >= _MIN_AREA)
        labels = look_up((np.cumsum(kept, dtype=np.int32) * kept)[parents], basins, out=basins)
        logits = resize(inside / np.float32(LOGIT_SCALE), 1 / self.scale)
        probabilities = 0.5 + 0.5 * np.tanh(np.abs(logits) / 2)  # This is the sigmoid.
        confidence = (255 * probabilities + 0.5).astype(np.uint8)
        return resample_labels(labels, inside, confidence.shape), confidence

    def _predict_tiles(self, planes: Array, store: Callable[[Array, Patch], None]) -> None:
        """Run the network in overlapping tiles, and call `store(logits, tile)` for each.

        The K×h×w logits include the tile's margin. Both are in the network's pixels.
        """
        zoom = max(self.scale, 1)
        shape = [round(side * zoom) for side in planes.shape[1:]]

        def run(tile: Patch) -> None:
            inputs = planes[:, *tile.scaled(1 / zoom).outer]
            if zoom > 1:
                inputs = np.stack([resize(plane, zoom) for plane in inputs])
            # The picture is mirrored at its edges, as it was in training.
            padding = [
                (GRID * (each.start == 0), GRID * (each.stop >= length))
                for each, length in zip(tile.outer, shape, strict=True)
            ]
            logits = predict_logits(self.layers, np.pad(inputs, [(0, 0), *padding], "symmetric"))
            store(logits[:, padding[0][0] :, padding[1][0] :], tile)

        max_side = (_MAX_TILE_LOGITS / max(len(self.classes), 1)) ** 0.5 * self.scale
        for_each_tile(shape, run, max_side)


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


def _most_probable(logits: Sequence[Array]) -> tuple[Array, Array]:
    """Return the index of each pixel's largest logit, and its softmax probability from 0 to 255.

    The loops over the planes are several times as fast as `np.argmax` along a first axis.
    """
    best, index = logits[0], np.zeros(logits[0].shape, np.uint8)
    for at, plane in enumerate(logits[1:], 1):
        np.maximum(index, (plane > best) * np.uint8(at), out=index)
        best = np.maximum(best, plane)
    # The floor avoids subnormal numbers, which are very slow.
    total = sum(np.exp(np.maximum(plane - best, -20)) for plane in logits)
    return index, np.asarray(255 / total + 0.5, np.uint8)
