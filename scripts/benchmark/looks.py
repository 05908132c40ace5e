"""How a compressed picture looks beside its original, over black, grey and white."""

import io

import numpy as np
import PIL.Image
from ssimulacra2 import compute_ssimulacra2

from imgseg.compression.palette.perception import over_grey
from imgseg.features.histogram import distinct_colours
from imgseg.metrics.ssimulacra2 import ssimulacra2, xyb_pyramid

_BACKDROPS = (0, 220, 255)
_PSNR_CAP = 55
# From this side on, imgseg's SSIMULACRA2 is the package's, which takes fifty times as long.
_ALL_SCALES = 256


class Judge:
    def __init__(self, original: bytes) -> None:
        self._colours, self._index = _decoded(original)
        self._backdrops = _BACKDROPS if (self._colours[:, 3] < 255).any() else _BACKDROPS[:1]
        self._planes = [
            xyb_pyramid(over_grey(self._colours, b), self._index) for b in self._backdrops
        ]

    def scores(self, file: bytes) -> np.ndarray:
        """SSIMULACRA2 over black, light grey and white."""
        colours, index = _decoded(file)
        scores = []
        for backdrop, planes in zip(self._backdrops, self._planes, strict=True):
            shown = over_grey(colours, backdrop)
            if min(index.shape) >= _ALL_SCALES:
                scores.append(ssimulacra2(planes, xyb_pyramid(shown, index)))
            else:
                original = over_grey(self._colours, backdrop)[self._index]
                scores.append(compute_ssimulacra2(_bmp(original), _bmp(shown[index])))
        return np.resize(scores, len(_BACKDROPS))

    def score(self, file: bytes) -> float:
        return float(self.scores(file).mean())

    def psnr(self, file: bytes) -> float:
        """Over light grey."""
        first, second = (
            over_grey(colours, _BACKDROPS[1])[index].astype(np.float32)
            for colours, index in ((self._colours, self._index), _decoded(file))
        )
        error = np.square(first - second).mean(dtype=float)
        return min(10 * np.log10(255**2 / error), _PSNR_CAP) if error else _PSNR_CAP


def _decoded(file: bytes) -> tuple[np.ndarray, np.ndarray]:
    """RGBA colours and each pixel's row among them, by Pillow."""
    colours, _, index = distinct_colours(
        np.asarray(PIL.Image.open(io.BytesIO(file)).convert("RGBA"))
    )
    return colours, index


def _bmp(pixels: np.ndarray) -> io.BytesIO:
    file = io.BytesIO()
    PIL.Image.fromarray(pixels).save(file, "bmp")
    return file
