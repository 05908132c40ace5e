"""`Segmentation`, the label map that every method returns, together with its image."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import PIL.Image

from imgseg.core.image import Image, ImageLike
from imgseg.core.label_map import LabelMap
from imgseg.core.window import Window
from imgseg.io.colour import cast_samples
from imgseg.io.png.writing import encode_png
from imgseg.labels.overlays import OverlayStyle, overlay
from imgseg.labels.segments import look_up, relabel_sequential, segment_means
from imgseg.metrics.fidelity import fidelity
from imgseg.runtime.arrays import Array, can_change, locked
from imgseg.runtime.errors import OptionError
from imgseg.runtime.threads import cached

_NOTEBOOK_SIDE = 1200  # A larger overlay is reduced to this many pixels for a notebook.


class Segmentation:
    """A partition of an image's pixels. `np.asarray` gives its labels.

    In a notebook it shows as its overlay.

    Attributes
    ----------
    labels : H×W int32
        From 1 to `n_segments`, with 0 where a pixel is left out or is background.
    n_segments : int
        The highest label.
    psnr : float
        How close `mean_image()` is to the image, in dB. It is infinite if they are equal.
    names : dict of int to str
        The name of each class number.
    class_of : dict of int to int, or None
        After `connected` has split classes into patches, the class number of each label.
    confidence : H×W uint8, or None
        From a trained model, the probability of each pixel's label, with 255 for certainty.

    Examples
    --------
    >>> import imgseg
    >>> result = imgseg.kmeans(np.array([[9, 0, 2, 11]]), k=2)
    >>> result.labels, result.mean_image()
    (array([[2, 1, 1, 2]], dtype=int32), array([[10,  1,  1, 10]]))
    """

    model: Any = None  # The fitted `Centers`, if k-means made this.
    names: Mapping[int, str] = {}
    class_of: Mapping[int, int] | None = None
    unsplit: "Segmentation | None" = None  # The classes that `connected` split into these patches.
    confidence: Array | None = None
    window: Window | None = None  # The rectangle that was segmented, if not the whole picture.

    def __init__(
        self,
        image: Image,
        labels: Array,
        n_segments: int,
        centers: Array | None = None,
        *,
        background: bool = False,
        fixed: bool = False,
        overlay_style: OverlayStyle = OverlayStyle.OUTLINES,
    ) -> None:
        self.image = unchanging(image)
        self.labels = labels
        self.n_segments = n_segments
        self.background = background  # Whether the segments are objects on a background of 0.
        self.fixed = fixed  # Whether labels are predefined class numbers, so some may be absent.
        self.overlay_style = overlay_style  # The way of drawing that shows this kind of result.
        if centers is not None:
            self.centers = centers

    def __repr__(self) -> str:
        segments = f"{self.n_segments:,} segment{'s' * (self.n_segments != 1)}"
        return f"<Segmentation of {self.image.width}×{self.image.height} pixels into {segments}>"

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> Array:
        return np.array(self.labels, dtype=dtype, copy=copy)

    def _repr_png_(self) -> bytes:
        step = -(-max(self.labels.shape) // _NOTEBOOK_SIDE)
        reduced = PIL.Image.fromarray(overlay(self.image, self)).reduce(step)
        return encode_png(Image(np.asarray(reduced)))

    @cached
    def psnr(self) -> float:
        """The peak signal-to-noise ratio of `mean_image()` in dB, as the command reports it."""
        return fidelity(self.image, self.mean_image()).psnr

    @cached
    def centers(self) -> Array:
        """The segments' mean colours, as n×C float64 in sample units. Row i is for label i + 1."""
        return segment_means(self.image.samples, self.labels, self.n_segments)[0]

    @property
    def by_class(self) -> bool:
        """Whether each label is a class, as from k-means, scribbles or a model of classes."""
        return self.class_of is None and (self.fixed or self.model is not None)

    def label_map(self) -> LabelMap:
        """Return the labels together with what is known about their classes."""
        return LabelMap(
            self.labels,
            self.image.metadata,
            class_of=self.class_of or {},
            names=self.names if self.by_class or self.class_of is not None else {},
            by_class=self.by_class,
            window=self.window,
        )

    def placed(self, window: Window, whole: Image) -> "Segmentation":
        """Move a segmentation of a window to its place in the `whole` image.

        The pixels outside the window are left out, as if they were masked.
        """
        size, valid = (whole.width, whole.height), self.image.valid
        inside = np.ones(self.labels.shape, bool) if valid is None else valid
        result = copy(self)
        result.image, result.window = whole.within(window.place(inside, *size)), window
        result.labels = window.place(self.labels, *size)
        if self.confidence is not None:
            result.confidence = window.place(self.confidence, *size)
        result.unsplit = self.unsplit and self.unsplit.placed(window, whole)
        return result

    def predict(self, image: ImageLike) -> "Segmentation":
        """Label another image with the classes that k-means found in this one.

        Parameters
        ----------
        image : path, array, Pillow image or Image
            It must have the same bands and range of values as this one.
        """
        if self.model is None:
            raise OptionError("only a result of k-means can label another image")
        result: Segmentation = self.model.predict(image)
        return result

    def mean_image(self) -> Array:
        """Paint each segment, and any background, in its mean colour.

        The result has the input's shape and type. Pixels that are left out become transparent,
        nodata or NaN where the image allows that, and otherwise 0.
        """
        # Class numbers can be so high that a table with a row for each would be too large.
        if self.fixed and self.n_segments > self.labels.size:
            labels, originals = relabel_sequential(self.labels)
            return Segmentation(self.image, labels, len(originals)).mean_image()
        image, labels, centers = self.image, self.labels, self.centers
        if self.background:
            behind = labels == 0 if image.valid is None else (labels == 0) & image.valid
            centers = np.vstack([centers, segment_means(image.samples, behind, 1)[0]])
            labels = np.where(behind, len(centers), labels)
        dtype = image.samples.dtype
        palette = np.zeros((len(centers) + 1, image.channels), dtype)
        palette[1:] = cast_samples(centers, dtype)
        if image.valid is not None and not image.alpha:
            missing = np.nan if dtype.kind == "f" else 0
            palette[0] = missing if image.nodata is None else image.nodata
        painted = look_up(palette, labels).reshape(image.pixels.shape)
        return painted.astype(image.pixels.dtype, copy=False)


def unchanging(image: Image) -> Image:
    """Copy the image if its pixels are writable, since a result reads them again later."""
    return replace(image, pixels=locked(image.pixels.copy())) if can_change(image.pixels) else image
