"""The result of every method."""

from functools import cached_property

import numpy as np

from imgseg.features.segments import look_up, segment_means
from imgseg.io.colour import cast_samples
from imgseg.io.image import Image
from imgseg.runtime.arrays import Array


class Segmentation:
    """A partition of an image's pixels. `np.asarray` gives its labels.

    `labels` is H×W int32, from 1 to `n_segments`, with 0 where a pixel is left out.
    """

    def __init__(
        self, image: Image, labels: Array, n_segments: int, centers: Array | None = None
    ) -> None:
        self._image = image
        self.labels = labels
        self.n_segments = n_segments
        if centers is not None:
            self.centers = centers

    def __repr__(self) -> str:
        return f"<Segmentation of {self._image.width}×{self._image.height} in {self.n_segments}>"

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> Array:
        return np.array(self.labels, dtype=dtype, copy=copy)

    @cached_property
    def centers(self) -> Array:
        """n×C float64, in sample units: row i is the mean colour of label i + 1."""
        return segment_means(self._image.samples, self.labels, self.n_segments)[0]

    def mean_image(self) -> Array:
        """Each segment in its mean colour, in the shape and type of the input.

        Pixels that are left out become transparent, nodata or NaN.
        """
        image = self._image
        dtype = image.samples.dtype
        palette = np.zeros((self.n_segments + 1, image.channels), dtype)
        palette[1:] = cast_samples(self.centers, dtype)
        if image.valid is not None and not image.alpha:
            palette[0] = np.nan if image.nodata is None else image.nodata
        painted = look_up(palette, self.labels).reshape(image.pixels.shape)
        return painted.astype(image.pixels.dtype, copy=False)
