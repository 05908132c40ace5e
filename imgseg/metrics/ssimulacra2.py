"""SSIMULACRA 2 (Jon Sneyers, Cloudinary, 2022), for pictures held as colours and indices.

It compares structure, added edges and lost edges at several scales in the XYB colour space. 100 is
identical, 90 is hard to tell apart, 50 is fair, and a ruined picture is below 0. The terms whose
published weights are under 0.01 are left out, which spares more than half of the work. It is
written by hand because rate control calls it in a loop, and the `ssimulacra2` package takes about
50 times as long.

That package skips the scales at which a picture is under 8 pixels, but still applies its weights in
order, so that they fall on the wrong planes. It can thus score a small icon far too high or too
low. A picture with a side of under 225 pixels is therefore scored both in that way and with each
weight on its own plane, and gets the lower score.
"""

import numpy as np

from imgseg.io.colour import srgb_to_linear
from imgseg.runtime.arrays import Array, frozen
from imgseg.runtime.jit import kernel

_X, _Y, _B = range(3)
# Six weights for each scale and channel: those of the mean errors of structure, added edges and
# lost edges, and then those of their 4-norms. Each scale has half the resolution of the one before.
_WEIGHTS = {
    (0, _Y): (0, 0, 0, 7.46689, 0, 17.44583),
    (1, _X): (0, 0, 0, 1.10417, 0, 0),
    (1, _Y): (0, 0, 0, 6.68368, 0, 1.02789),
    (2, _X): (0, 0, 0, 1.84225, 11.44117, 0),
    (2, _Y): (225.20515, 0, 0, 19.21324, 0, 0),
    (3, _X): (0, 0, 0, 1.87876, 10.94907, 0),
    (3, _Y): (176.39318, 0, 0, 24.43301, 0.28521, 0),
    (3, _B): (0, 0, 0, 8.82698, 23.19243, 0),
    (4, _X): (0, 0.96779, 0, 0, 0.99818, 0),
    (4, _Y): (0, 0, 0, 34.77906, 44.83563, 0),
    (4, _B): (95.10805, 0.98640, 0.98344, 0, 171.26673, 0.98079),
}
_SCALES = 5
_PUBLISHED_SCALES, _SMALLEST_SIDE = 6, 8  # The sixth scale has no weight that matters.
_TO_CONES = np.array(
    [[0.3, 0.622, 0.078], [0.23, 0.692, 0.078], [0.243423, 0.204767, 0.551810]], np.float32
)
_CONE_BIAS = np.float32(0.00379307)
_LINEAR = srgb_to_linear(np.arange(256) / 255)
_RADIUS = 5
_GAUSSIAN = np.exp(-0.5 * (np.arange(-_RADIUS, _RADIUS + 1) / 1.5) ** 2)
_TAPS = (_GAUSSIAN / _GAUSSIAN.sum()).astype(np.float32)
_FLAT_VARIANCE = np.float32(0.0009)  # SSIM's C₂.

XybPyramid = dict[tuple[int, int], Array]


def xyb_pyramid(colours: Array, index: Array) -> XybPyramid:
    """Compute the planes that SSIMULACRA 2 compares, by scale and channel, for `colours[index]`.

    `colours` is n×3 8-bit sRGB, and `index` is the H×W array of each pixel's row in it.
    """
    cones = np.einsum("oc,nc->on", _TO_CONES, _LINEAR.astype(np.float32)[colours]) + _CONE_BIAS
    wanted = _WEIGHTS | _shifted_weights(index.shape)
    planes = {(0, c): plane.take(index) for c, plane in enumerate(_xyb(cones)) if (0, c) in wanted}
    halved = np.empty((3, -(-index.shape[0] // 2), -(-index.shape[1] // 2)), np.float32)
    _look_up_halved(frozen(cones), frozen(index), halved)
    for scale in range(1, _SCALES):
        planes |= {(scale, channel): plane for channel, plane in enumerate(_xyb(halved))}
        halved = _halved(halved)
    return {key: planes[key] for key in wanted}


def ssimulacra2(original: XybPyramid, other: XybPyramid) -> float:
    """Return the SSIMULACRA 2 score of a picture against its original, where 100 is identical.

    Both are given as the multi-scale XYB planes that `xyb_pyramid` computes.
    """
    norms = {}
    for key, plane in original.items():
        sums = np.zeros(6)
        _add_errors(plane, other[key], sums)
        means = sums / plane.size
        norms[key] = [*means[:3], *means[3:] ** 0.25]
    error = max(
        sum(float(np.dot(weights, norms[key])) for key, weights in table.items())
        for table in (_WEIGHTS, _shifted_weights(original[0, _Y].shape))
    )
    error *= 0.95623826
    error *= 2.32676564 - 0.02088452 * error + 6.24849663e-5 * error**2
    return float(100 - 10 * error**0.62763365)


def _shifted_weights(shape: tuple[int, ...]) -> dict[tuple[int, int], tuple[float, ...]]:
    """Return the weights as the `ssimulacra2` package applies them to a picture of this shape.

    It reads them in order, channel by channel, for as many scales as the picture has.
    """
    scales = sum(-(-min(shape) // 2**each) >= _SMALLEST_SIDE for each in range(_PUBLISHED_SCALES))
    return {
        (place % scales, place // scales): weights
        for (scale, channel), weights in _WEIGHTS.items()
        if (place := channel * _PUBLISHED_SCALES + scale) < 3 * scales
    }


def _xyb(cones: Array) -> tuple[Array, Array, Array]:
    """Convert cone responses to XYB: red against green, lightness, and blue against yellow."""
    long, medium, short = np.cbrt(cones) - np.cbrt(_CONE_BIAS)
    lightness = (long + medium) / 2
    return 7 * (long - medium) + 0.42, lightness + 0.01, short - lightness + 0.55


def _halved(planes: Array) -> Array:
    """Halve the resolution of each plane by averaging 2×2 blocks."""
    even = np.pad(planes, [(0, 0), (0, planes.shape[1] % 2), (0, planes.shape[2] % 2)], "edge")
    rows = even[:, ::2] + even[:, 1::2]
    means: Array = (rows[..., ::2] + rows[..., 1::2]) / 4
    return means


@kernel(fastmath=True)
def _look_up_halved(table: Array, index: Array, halved: Array) -> None:
    """Fill `halved` with the mean of `table[:, index]` over each 2×2 block of pixels."""
    height, width = index.shape
    for y in range(halved.shape[1]):
        top, bottom = index[2 * y], index[min(2 * y + 1, height - 1)]
        for x in range(halved.shape[2]):
            right = min(2 * x + 1, width - 1)
            a, b = np.uint32(top[2 * x]), np.uint32(top[right])
            c, d = np.uint32(bottom[2 * x]), np.uint32(bottom[right])
            for cone in range(3):
                total = table[cone, a] + table[cone, b] + table[cone, c] + table[cone, d]
                halved[cone, y, x] = np.float32(0.25) * total


@kernel(allocates=True, fastmath=True)
def _add_errors(original: Array, other: Array, sums: Array) -> None:
    """Add up the errors of structure, added edges and lost edges between two H×W planes.

    `sums` has six elements: those three totals, and then the totals of their fourth powers.
    """
    height, width = original.shape
    columns = np.zeros((5, width + 2 * _RADIUS), np.float32)
    moments = np.zeros((5, width), np.float32)
    for y in range(height):
        _blur_down(original, other, y, columns)
        for moment in range(5):
            _blur_across(columns[moment], moments[moment])
        _add_row(original[y], other[y], moments, sums)


@kernel(inline=True, fastmath=True)
def _blur_down(original: Array, other: Array, y: int, columns: Array) -> None:
    """Blur five moments vertically at row y: a, a², b², b − a and (b − a)², for the planes a and b.

    The planes are mirrored at the top and the bottom.
    """
    height, width = original.shape
    for moment in range(5):
        for x in range(columns.shape[1]):
            columns[moment, x] = 0
    mean, square, other_square = columns[0, _RADIUS:], columns[1, _RADIUS:], columns[2, _RADIUS:]
    shift, shift_square = columns[3, _RADIUS:], columns[4, _RADIUS:]
    for tap in range(len(_TAPS)):
        row = (y + tap - _RADIUS) % (2 * height)
        row, weight = min(row, 2 * height - 1 - row), _TAPS[tap]
        first, second = original[row], other[row]
        for x in range(width):
            mean[x] += weight * first[x]
            square[x] += weight * first[x] * first[x]
        for x in range(width):
            difference = second[x] - first[x]
            other_square[x] += weight * second[x] * second[x]
            shift[x] += weight * difference
            shift_square[x] += weight * difference * difference


@kernel(inline=True, fastmath=True)
def _blur_across(padded: Array, blurred: Array) -> None:
    """Blur a row that is padded with zeros at both ends, with the Gaussian window."""
    for x in range(len(blurred)):
        total = np.float32(0)
        for tap in range(2 * _RADIUS + 1):
            total += _TAPS[tap] * padded[x + tap]
        blurred[x] = total


@kernel(inline=True, fastmath=True)
def _add_row(original: Array, other: Array, moments: Array, sums: Array) -> None:
    """Add one pixel row's errors of structure, added edges and lost edges to `sums`.

    The last three of the six sums take the errors' fourth powers. `moments` holds the row's five
    Gaussian-weighted local moments, which `_blur_down` lists.
    """
    zero, one = np.float32(0), np.float32(1)
    structure = added = lost = structure4 = added4 = lost4 = zero
    for x in range(len(original)):
        mean, shift = moments[0, x], moments[3, x]
        other_mean = mean + shift
        variances = moments[1, x] - mean * mean + moments[2, x] - other_mean * other_mean
        # This is 1 − SSIM, arranged so that nothing small is a difference of large numbers.
        unlike = max(moments[4, x] - shift * shift, zero) / (variances + _FLAT_VARIANCE)
        unlike += shift * shift * (one - unlike)
        edge = (one + abs(other[x] - other_mean)) / (one + abs(original[x] - mean)) - one
        more, less = max(edge, zero), max(-edge, zero)
        structure, added, lost = structure + unlike, added + more, lost + less
        structure4 += (unlike * unlike) * (unlike * unlike)
        added4 += (more * more) * (more * more)
        lost4 += (less * less) * (less * less)
    for term, total in enumerate((structure, added, lost, structure4, added4, lost4)):
        sums[term] += total
