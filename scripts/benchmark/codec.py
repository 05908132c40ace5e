"""The .qtd codec against JPEG-LS, JPEG XL and WebP, and for floats against SZ3 and LERC."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import product
from pathlib import Path

import imagecodecs
import numpy as np

import imgseg
from imgseg.io.read import read_stack
from imgseg.runtime.arrays import Array
from imgseg.runtime.threads import usable_cores
from scripts.benchmark.figures import (
    PARTLY,
    SYNTHETIC,
    TUNED,
    Figure,
    Files,
    at_most,
    listed,
)
from scripts.benchmark.measuring import race
from scripts.data import data_folder, mosaic, pngs, rgb

_jpeg_xl = partial(imagecodecs.jpegxl_encode, lossless=True, effort=7)
# These are the sizes at a bound of 8 in format version 1, from the encoder of commit a1facf0.
_VERSION_1_BYTES = {"photos": 319_831, "kodak": 2_193_395}
_TUNING = {"photos": PARTLY, "kodak": PARTLY, "screens": TUNED}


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
        work = f"Float rasters, E = {percent}% of the range: against the smaller of SZ3 and LERC"
        yield Figure(work, ours / theirs, shown, Files(len(rasters), TUNED), at_most(0.8))


def measure_grey() -> Iterator[Figure]:
    pictures = _grey()
    sizes = [[_grey_sizes(pixels, bound) for pixels in pictures] for bound in (0, 2, 8)]
    (ours, jpeg_ls, jpeg_xl), files = np.moveaxis(sizes, 2, 0), Files(len(pictures), TUNED)
    for work, ratios, floor in (
        ("the worst file against JPEG-LS", (ours / jpeg_ls).max(axis=1), 1),
        ("against rounding and JPEG XL", ours.sum(axis=1) / jpeg_xl.sum(axis=1), 0.97),
    ):
        yield _worst_of(f"16-bit grey, E = 0, 2, 8: {work}", ratios, files, floor)
    blank = [(_size(each, 8), len(_jpeg_ls(each, 8))) for each in _nearly_blank()]
    ours, theirs = np.transpose(blank)
    shown = f"{{:.3f}}× (at worst {np.max(ours / theirs):.2f}×)"
    work = "Nearly blank 16-bit frames, E = 8: against JPEG-LS"
    yield Figure(work, ours.sum() / theirs.sum(), shown, Files(len(blank), SYNTHETIC), at_most(1))
    for path in _rasters("*stack*"):
        stack = read_stack(path)
        apart = sum(len(imagecodecs.jpegls_encode(frame.pixels)) for frame in stack.frames)
        work = "A Z stack, lossless: against JPEG-LS of each frame"
        yield Figure(work, len(imgseg.encode_qtd(stack)) / apart, "{:.3f}×", Files(1, TUNED))


def measure_lossless() -> Iterator[Figure]:
    webp = partial(imagecodecs.webp_encode, lossless=True)
    for name, floor in (("photos", at_most(1)), ("kodak", at_most(1)), ("screens", None)):
        pictures, ours = _pictures(name), _total_size(name, 0)
        share = ours / sum(len(_jpeg_xl(pixels)) for pixels in pictures)
        shown = f"{{:.3f}}× ({ours / 1e6:.2f} MB)"
        yield Figure(f"`{name}`, lossless: against JPEG XL", share, shown, _files(name), floor)
        if name == "screens":
            share = ours / sum(len(webp(pixels)) for pixels in pictures)
            yield Figure(f"`{name}`, lossless: against WebP", share, "{:.3f}×", _files(name))


def measure_bounded() -> Iterator[Figure]:
    for name in ("kodak", "screens"):
        ratios = [
            _total_size(name, bound) / sum(len(_jpeg_ls(each, bound)) for each in _pictures(name))
            for bound in (2, 4, 8)
        ]
        yield _worst_of(f"`{name}`, E = 2, 4, 8: against JPEG-LS", ratios, _files(name), 0.75)
    for name, version_1 in _VERSION_1_BYTES.items():
        work, share = f"`{name}`, E = 8: against format version 1", _total_size(name, 8) / version_1
        yield Figure(work, share, "{:.3f}×", _files(name), at_most(1))


def measure_speed() -> Iterator[Figure]:
    # Every fourth Kodak photo is in the half that the encoder was tuned on.
    sets = {"`photos`": (_pictures("photos"), PARTLY), "`kodak`": (_pictures("kodak")[::4], TUNED)}
    encoders = imgseg.encode_qtd, partial(_jpeg_xl, numthreads=usable_cores())
    _size(_pictures("photos")[0], 0)  # This loads the kernels.
    for name, (each, tuning) in sets.items():
        times = [race(*(partial(code, pixels) for code in encoders), rounds=1) for pixels in each]
        ours, theirs = np.sum(times, axis=0)
        work = f"Encoding {name}, lossless: time against JPEG XL"
        yield Figure(work, ours / theirs, "{:.2f}×", Files(len(each), tuning), at_most(1))
    for name in ("photos", "screens"):
        for bounds, limits in (((0,), (at_most(4.25), at_most(4))), ((2, 8), (at_most(4),))):
            work, worst, shown = _against_jpeg_ls(_encoding, _pictures(name), bounds)
            yield Figure(f"Encoding `{name}`, {work}", worst, shown, _files(name), *limits)
    for name, (each, tuning) in (sets | {"16-bit grey": (_grey(), TUNED)}).items():
        work, worst, shown = _against_jpeg_ls(_decoding, each, (0, 2, 8))
        yield Figure(f"Decoding {name}, {work}", worst, shown, Files(len(each), tuning), at_most(4))
    large = rgb(mosaic())
    tenths = [tile.copy() for half in np.vsplit(large, 2) for tile in np.hsplit(half, 5)]
    whole, parts = race(
        partial(_round_trip, large), lambda: list(map(_round_trip, tenths)), rounds=1
    )
    work = "Encoding and decoding the mosaic: time against its ten parts"
    yield Figure(work, whole / parts, "{:.2f}×", Files(1, TUNED), at_most(1.2))


def _against_jpeg_ls(
    time: Callable[[Array, int], list[float]], pictures: list[Array], bounds: tuple[int, ...]
) -> tuple[str, float, str]:
    """Return the end of a figure's name, the ratio at the worst bound, and the text to show."""
    times = [[time(pixels, bound) for pixels in pictures] for bound in bounds]
    ours, alone, theirs = np.sum(times, axis=1).T
    shown = f"{listed(ours / theirs, '.1f')}× ({listed(alone / theirs, '.1f')}× on one thread)"
    return f"E = {listed(bounds, 'd')}: time against JPEG-LS", np.max(ours / theirs), shown


def _worst_of(work: str, ratios: Sequence[float], files: Files, floor: float) -> Figure:
    """Show every ratio, and hold the highest to the floor."""
    return Figure(work, np.max(ratios), f"{listed(ratios, '.3f')}×", files, at_most(floor))


@cache
def _pictures(name: str) -> list[Array]:
    return [rgb(path) for path in pngs(name)]


def _files(name: str) -> Files:
    return Files(len(pngs(name)), _TUNING[name])


@cache
def _total_size(name: str, bound: int) -> int:
    return sum(_size(pixels, bound) for pixels in _pictures(name))


def _jpeg_ls(pixels: Array, bound: int) -> bytes:
    return imagecodecs.jpegls_encode(_unsigned(pixels), level=bound)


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
        raise RuntimeError("the bound was broken")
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
    return _size(pixels, bound), len(_jpeg_ls(pixels, bound)), len(_jpeg_xl(rounded))


def _encoding(pixels: Array, bound: int) -> list[float]:
    """Seconds: ours, ours on one thread, and JPEG-LS's."""
    theirs = partial(imagecodecs.jpegls_encode, pixels, level=bound)
    return _race_on_threads(partial(imgseg.encode_qtd, pixels, bound), theirs)


def _decoding(pixels: Array, bound: int) -> list[float]:
    """Seconds: ours, ours on one thread, and JPEG-LS's."""
    ours = partial(imgseg.decode_qtd, imgseg.encode_qtd(pixels, bound))
    theirs = _jpeg_ls(pixels, bound)
    return _race_on_threads(ours, partial(imagecodecs.jpegls_decode, theirs))


def _race_on_threads(ours: Callable[[], object], theirs: Callable[[], object]) -> list[float]:
    def alone() -> None:
        with imgseg.thread_limit(1):
            ours()

    return race(ours, alone, theirs, rounds=3)
