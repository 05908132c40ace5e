"""The forward pass of a small U-Net (Ronneberger et al., 2015), a convolutional network.

The learned linkage uses it to predict boundaries, `objects` to map objects, and a trained model to
label pictures. It first folds each 2×2 block of pixels into channels. Then come two 3×3
convolutions at each of four scales on the way down, and one at each scale on the way up, where the
skip connections are added in. `scripts/training/unet.py` is the same network in torch.
"""

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from imgseg.nn.convolution import FeatureMaps, convolve
from imgseg.nn.weights import Layer
from imgseg.runtime.arrays import Array
from imgseg.runtime.threads import parallel_map, spans

SCALES = 4  # Baked into the weights: the number of resolutions, each half of the one before.
GRID: int = 2**SCALES  # The network pools on a grid of squares with this side, in pixels.

# Large pictures are run in overlapping tiles. Both lengths are in the network's pixels, and are
# multiples of `GRID`, so that every tile is pooled on the same grid.
MARGIN = 96  # The overlap around a tile, which covers the network's receptive field.
_MAX_TILE_SIDE = 1024

Slices = tuple[slice, ...]  # The rows and the columns of a rectangle.


def run_unet(layers: Sequence[Layer], inputs: Array) -> Array:
    """Run the U-Net on C×H×W float32 inputs, and return its output channels.

    The output has half the height and width of the input, rounded up.
    """
    _, height, width = inputs.shape
    return forward(layers, _as_batch(inputs)).values[0, :, : (height + 1) // 2, : (width + 1) // 2]


def predict_logits(layers: Sequence[Layer], inputs: Array) -> Array:
    """Return K×H×W logits for C×H×W inputs, from a U-Net with one more convolution at its end.

    That last layer has four channels for each logit, one for each pixel of a 2×2 block, which
    restores the full size.
    """
    _, height, width = inputs.shape
    return depth_to_space(forward(layers, _as_batch(inputs)))[0, :, :height, :width]


class Patch(NamedTuple):
    """A rectangle of a picture, with a margin around it that gives the network its context."""

    place: Slices  # The rectangle itself, in the picture.
    outer: Slices  # The rectangle with its margin, in the picture. It may overshoot the far edges.
    inner: Slices  # The rectangle itself, within `outer`.

    @classmethod
    def around(cls, place: Slices, margin: int) -> "Patch":
        outer = tuple(slice(max(0, each.start - margin), each.stop + margin) for each in place)
        inner = tuple(
            slice(each.start - wide.start, each.stop - wide.start)
            for each, wide in zip(place, outer, strict=True)
        )
        return cls(place, outer, inner)

    def scaled(self, zoom: float) -> "Patch":
        """Return the same patch in a copy of the picture that is `zoom` times as large."""

        def scale(slices: Slices) -> Slices:
            return tuple(slice(round(one.start * zoom), round(one.stop * zoom)) for one in slices)

        return Patch(*map(scale, self))


def for_each_tile(
    shape: Sequence[int], function: Callable[[Patch], None], max_side: float = np.inf
) -> None:
    """Call `function` on overlapping tiles that cover H×W of the network's pixels, in parallel.

    Running the network tile by tile bounds the memory, and gives the logits of the whole picture.
    """
    side = int(min(max(max_side, 2 * MARGIN), _MAX_TILE_SIDE)) // GRID * GRID
    places = product(*(spans(length, side) for length in shape))
    parallel_map(function, [Patch.around(place, MARGIN) for place in places])


def _as_batch(inputs: Array) -> Array:
    """Extend C×H×W inputs to whole squares of the grid, and return them as a batch of one."""
    _, height, width = inputs.shape
    if height % GRID or width % GRID:
        inputs = np.pad(inputs, ((0, 0), (0, -height % GRID), (0, -width % GRID)), "edge")
    return inputs[np.newaxis]


def forward(
    layers: Sequence[Layer], batch: Array, tape: list[FeatureMaps] | None = None
) -> FeatureMaps:
    """Run the layers on N×C×H×W inputs whose sides are multiples of `GRID`.

    Every layer but the last is followed by a ReLU. Each layer's input and then its output are
    appended to `tape`, if that is given, for the backward pass.
    """
    features = space_to_depth(batch)
    skips: list[FeatureMaps] = []
    for index, layer in enumerate(layers):
        if is_pooled(index):
            # The skip is added to in place, and the tape must keep the layer's own output.
            skips.append(features if tape is None else features.copy())
            features = pool(features, np.maximum)
        elif is_upsampled(index):
            _add_upsampled(features, skips[-1])
            features = skips.pop()
        if tape is not None:
            tape.append(features)
        features = convolve(features, layer, relu=index < len(layers) - 1)
        if tape is not None:
            tape.append(features)
    return features


def is_pooled(index: int) -> bool:
    """Whether the layer with this index reads the previous one's output at half its size."""
    return index in range(2, 2 * SCALES, 2)


def is_upsampled(index: int) -> bool:
    """Whether the layer reads the previous one's output at twice its size, plus a skip."""
    return index in range(2 * SCALES, 3 * SCALES - 1)


def pool(features: FeatureMaps, combine: np.ufunc) -> FeatureMaps:
    """Halve the height and width by taking the maximum or the sum of each 2×2 block."""
    count, channels, height, width = features.values.shape
    pooled = FeatureMaps.empty(count, channels, height // 2, width // 2)
    rows = combine(features.values[:, :, ::2], features.values[:, :, 1::2])
    combine(rows[..., ::2], rows[..., 1::2], out=pooled.values)
    return pooled


def _add_upsampled(coarse: FeatureMaps, features: FeatureMaps) -> None:
    """Add each pixel of `coarse` to a 2×2 block of `features`."""
    count, channels, height, width = coarse.values.shape
    wide = np.empty((count, channels, height, 2 * width + 1), np.float32)
    wide[..., 0] = 0
    wide[..., 1::2] = wide[..., 2::2] = coarse.values
    features.buffer[:, :, 1 : 2 * height + 1 : 2] += wide
    features.buffer[:, :, 2 : 2 * height + 1 : 2] += wide


def space_to_depth(batch: Array) -> FeatureMaps:
    """Turn N×C×H×W into N×4C×H/2×W/2, with the four pixels of each 2×2 block as channels."""
    count, channels, height, width = batch.shape
    features = FeatureMaps.empty(count, 4 * channels, height // 2, width // 2)
    for at, (y, x) in enumerate(np.ndindex(2, 2)):
        features.values[:, at::4] = batch[..., y::2, x::2]
    return features


def depth_to_space(features: FeatureMaps) -> Array:
    """The inverse of `space_to_depth`."""
    count, channels, height, width = features.values.shape
    batch = np.empty((count, channels // 4, 2 * height, 2 * width), np.float32)
    for at, (y, x) in enumerate(np.ndindex(2, 2)):
        batch[..., y::2, x::2] = features.values[:, at::4]
    return batch
