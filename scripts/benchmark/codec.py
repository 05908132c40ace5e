"""The .qtd codec against near-lossless JPEG-LS, and against lossless WebP and JPEG XL."""

from collections.abc import Iterator
from functools import partial

import imagecodecs
import numpy as np

import imgseg
from imgseg.runtime.arrays import Array
from scripts.benchmark.measuring import Figure, race
from scripts.data import mosaic, pngs, rgb


def measure() -> Iterator[Figure]:
    for name in ("kodak", "screens"):
        pictures = [rgb(path) for path in pngs(name)]
        for bound in (0, 2, 4, 8):
            ours, theirs = np.sum([_contest(pixels, bound) for pixels in pictures], axis=0).T
            size, encoding, decoding = ours / theirs
            work = f"{name}, E = {bound}:"
            yield Figure(f"{work} bytes", size, f"{{:.3f}}× ({ours[0] / 1e6:.2f} MB)", None, 0.75)
            yield Figure(f"{work} time to encode", encoding, "{:.2f}×", None, 3)
            yield Figure(f"{work} time to decode", decoding, "{:.2f}×", None, 3)
        for rival, encode in (
            ("WebP", imagecodecs.webp_encode),
            ("JPEG XL", imagecodecs.jpegxl_encode),
        ):
            size = sum(len(encode(pixels, lossless=True)) for pixels in pictures)
            yield Figure(f"{name}: lossless {rival}", size / 1e6, "{:.2f} MB")
    large = rgb(mosaic())
    tenths = [tile.copy() for half in np.vsplit(large, 2) for tile in np.hsplit(half, 5)]
    whole, parts = race(
        partial(_round_trip, large), lambda: list(map(_round_trip, tenths)), rounds=3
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


def _contest(pixels: Array, bound: int) -> Array:
    """Bytes, seconds to encode and seconds to decode, each as ours and then theirs."""
    encoders = (
        partial(imgseg.encode_qtd, pixels, bound),
        partial(imagecodecs.jpegls_encode, pixels, level=bound),
    )
    ours, theirs = (encode() for encode in encoders)
    if np.abs(imgseg.decode_qtd(ours).pixels - pixels.astype(int)).max() > bound:
        raise SystemExit("the bound was broken")
    decoders = partial(imgseg.decode_qtd, ours), partial(imagecodecs.jpegls_decode, theirs)
    return np.array(
        [(len(ours), len(theirs)), race(*encoders, rounds=3), race(*decoders, rounds=3)]
    )
