"""The .qtd codec against JPEG-LS, JPEG XL and WebP, and for floats against SZ3 and LERC."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path

import imagecodecs
import numpy as np

import imgseg
from imgseg.io.read import read_stack
from imgseg.runtime.arrays import Array
from imgseg.runtime.threads import usable_cores
from scripts.benchmark.measuring import Figure, race
from scripts.data import data_folder, mosaic, pngs, rgb

_jpeg_xl = partial(imagecodecs.jpegxl_encode, lossless=True, effort=7)
# These are the sizes at a bound of 8 in format version 1, from the encoder of commit a1facf0.
_VERSION_1_BYTES = {"photos": 319_831, "kodak": 2_193_395}


def measure() -> Iterator[Figure]:
    yield from measure_floats()
    yield from measure_grey()
    yield from measure_lossless()
    yield from measure_bounded()


def measure_floats() -> Iterator[Figure]:
    rasters = [imgseg.read_image(path) for path in _rasters("*_f32*")]
    for percent in (0.01, 0.1):
        ours, theirs = np.sum([_float_sizes(image, percent) for image in rasters], axis=0)
        shown = f"{{:.3f}}× ({ours / 1e3:.0f} kB)"
        work = f"Floats at {percent}%, against the smaller of SZ3 and LERC"
        yield Figure(work, ours / theirs, shown, None, 0.8)


def measure_grey() -> Iterator[Figure]:
    for bound in (0, 2, 8):
        sizes = np.array([_grey_sizes(pixels, bound) for pixels in _grey()])
        ours, jpeg_ls, jpeg_xl = sizes.T
        work = f"16-bit grey, E = {bound}:"
        yield Figure(f"{work} worst against JPEG-LS", max(ours / jpeg_ls), "{:.3f}×", None, 1)
        share = ours.sum() / jpeg_xl.sum()
        yield Figure(f"{work} against rounding and JPEG XL", share, "{:.3f}×", None, 0.97)
    blank = np.array([_grey_sizes(pixels, 8)[:2] for pixels in _nearly_blank()])
    shown = f"{{:.3f}}× (at worst {max(blank[:, 0] / blank[:, 1]):.2f}×)"
    work = "Nearly blank 16-bit frames, E = 8: against JPEG-LS"
    yield Figure(work, blank[:, 0].sum() / blank[:, 1].sum(), shown, None, 1)
    for path in _rasters("*stack*"):
        stack = read_stack(path)
        apart = sum(len(imagecodecs.jpegls_encode(frame.pixels)) for frame in stack.frames)
        share = len(imgseg.encode_qtd(stack)) / apart
        yield Figure(f"{path.name}, against JPEG-LS of each frame", share, "{:.3f}×")


def measure_lossless() -> Iterator[Figure]:
    webp = partial(imagecodecs.webp_encode, lossless=True)
    for name, bar in (("photos", 1), ("kodak", 1), ("screens", None)):
        pictures = [rgb(path) for path in pngs(name)]
        ours = sum(_size(pixels, 0) for pixels in pictures)
        share = ours / sum(len(_jpeg_xl(pixels)) for pixels in pictures)
        shown = f"{{:.3f}}× ({ours / 1e6:.2f} MB)"
        yield Figure(f"{name}, lossless: against JPEG XL", share, shown, None, bar)
        if name == "screens":
            share = ours / sum(len(webp(pixels)) for pixels in pictures)
            yield Figure(f"{name}, lossless: against WebP", share, "{:.3f}×")


def measure_bounded() -> Iterator[Figure]:
    for name in ("kodak", "screens"):
        pictures = [rgb(path) for path in pngs(name)]
        for bound in (2, 4, 8):
            ours = sum(_size(pixels, bound) for pixels in pictures)
            theirs = sum(len(imagecodecs.jpegls_encode(each, level=bound)) for each in pictures)
            work = f"{name}, E = {bound}: against JPEG-LS"
            yield Figure(work, ours / theirs, "{:.3f}×", None, 0.75)
    for name, version_1 in _VERSION_1_BYTES.items():
        ours = sum(_size(rgb(path), 8) for path in pngs(name))
        yield Figure(f"{name}, E = 8: against version 1", ours / version_1, "{:.3f}×", None, 1)


def measure_speed() -> Iterator[Figure]:
    sets = {"photos": pngs("photos"), "kodak": pngs("kodak")[::4]}
    pictures = {name: list(map(rgb, paths)) for name, paths in sets.items()}
    cores = usable_cores()
    _size(pictures["photos"][0], 0)  # Loads the kernels.
    for name, each in pictures.items():
        encoders = imgseg.encode_qtd, partial(_jpeg_xl, numthreads=cores)
        times = [race(*(partial(code, pixels) for code in encoders), rounds=1) for pixels in each]
        ours, theirs = np.sum(times, axis=0)
        yield Figure(f"{name}: time to encode, against JPEG XL", ours / theirs, "{:.2f}×", None, 1)
    for name in ("photos", "screens"):
        each = list(map(rgb, pngs(name)))
        for bound in (0, 2, 8):
            ours, alone, theirs = np.sum([_encoding(pixels, bound) for pixels in each], axis=0)
            work = f"{name}, E = {bound}: time to encode, against JPEG-LS"
            shown = f"{{:.2f}}× ({alone / theirs:.2f}× on one thread)"
            yield Figure(work, ours / theirs, shown, None, 4)
    for name, each in (pictures | {"16-bit grey": _grey()}).items():
        for bound in (0, 2, 8):
            ours, alone, theirs = np.sum([_decoding(pixels, bound) for pixels in each], axis=0)
            work = f"{name}, E = {bound}: time to decode, against JPEG-LS"
            shown = f"{{:.2f}}× ({alone / theirs:.2f}× on one thread)"
            yield Figure(work, ours / theirs, shown, None, 4)
    large = rgb(mosaic())
    tenths = [tile.copy() for half in np.vsplit(large, 2) for tile in np.hsplit(half, 5)]
    whole, parts = race(
        partial(_round_trip, large), lambda: list(map(_round_trip, tenths)), rounds=1
    )
    yield Figure(
        "The mosaic there and back, time against its ten tenths",
        whole / parts,
        "{:.2f}×",
        None,
        1.2,
    )


def _round_trip(pixels: Array) -> None:
    imgseg.decode_qtd(imgseg.encode_qtd(pixels, 2))


def _rasters(pattern: str) -> list[Path]:
    return sorted((data_folder() / "rasters").glob(pattern))


def _grey() -> list[Array]:
    stacks = map(read_stack, _rasters("*_[iu]16.tif"))
    frames = [stack.frames[0] for stack in stacks if len(stack.frames) == 1]
    return [frame.pixels for frame in frames if frame.channels == 1]


def _nearly_blank() -> Iterator[Array]:
    """Simulate a camera's empty frames: an offset, read noise, vignetting and one bright spot."""
    random, (y, x) = np.random.default_rng(1), np.mgrid[-256:256, -320:320]
    for noise, vignetting in product((1.5, 2.5, 4, 6), (0, 4, 12, 40)):
        level = random.uniform(100, 500) - vignetting * (x * x + y * y) / (256**2 + 320**2)
        level[np.hypot(x - 90, y + 40) < 6] += 900
        yield np.rint(random.normal(level, noise)).astype(np.uint16)


def _unsigned(pixels: Array) -> Array:
    """As the peers need them."""
    return (pixels.astype(int) - min(pixels.min(), 0)).astype(f"u{pixels.itemsize}")


def _size(pixels: Array | imgseg.Image, bound: float) -> int:
    data = imgseg.encode_qtd(pixels, bound)
    if np.nanmax(np.abs(imgseg.decode_qtd(data).pixels - np.asarray(pixels, float))) > bound:
        raise SystemExit("the bound was broken")
    return len(data)


def _float_sizes(image: imgseg.Image, percent: float) -> tuple[int, int]:
    """LERC gets a mask. SZ3 has none, so it gets the gaps filled, and is not charged for them."""
    pixels = image.pixels
    valid = np.ones(pixels.shape, bool) if image.valid is None else image.valid.copy()
    bound = float(np.ptp(pixels[valid])) * percent / 100
    filled = np.where(valid, pixels, pixels[valid].min())
    lerc = imagecodecs.lerc_encode(filled, bound, masks=valid, compression="zstd")
    sz3 = imagecodecs.sz3_encode(filled, mode="abs", abs=bound)
    return _size(image, bound), min(len(lerc), len(sz3))


def _grey_sizes(pixels: Array, bound: int) -> tuple[int, int, int]:
    rounded = ((_unsigned(pixels).astype(int) + bound) // (2 * bound + 1)).astype(np.uint16)
    jpeg_ls = imagecodecs.jpegls_encode(_unsigned(pixels), level=bound)
    return _size(pixels, bound), len(jpeg_ls), len(_jpeg_xl(rounded))


def _encoding(pixels: Array, bound: int) -> list[float]:
    """Seconds: ours, ours on one thread, and JPEG-LS's."""
    theirs = partial(imagecodecs.jpegls_encode, pixels, level=bound)
    return _race_on_threads(partial(imgseg.encode_qtd, pixels, bound), theirs)


def _decoding(pixels: Array, bound: int) -> list[float]:
    """Seconds: ours, ours on one thread, and JPEG-LS's."""
    ours = partial(imgseg.decode_qtd, imgseg.encode_qtd(pixels, bound))
    theirs = imagecodecs.jpegls_encode(_unsigned(pixels), level=bound)
    return _race_on_threads(ours, partial(imagecodecs.jpegls_decode, theirs))


def _race_on_threads(ours: Callable[[], object], theirs: Callable[[], object]) -> list[float]:
    def alone() -> None:
        with imgseg.thread_limit(1):
            ours()

    return race(ours, alone, theirs, rounds=3)
