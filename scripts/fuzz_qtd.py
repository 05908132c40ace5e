"""Feed the decoder damaged files whose checksums are repaired, with bounds checking on.

Anything but a picture or an `InputError` from imgseg's own checks ends the run with a traceback.
"""

import argparse
import io
import os
import sys
import tempfile
import zlib
from itertools import pairwise
from pathlib import Path

import numpy as np

import imgseg
from imgseg.compression.qtd.container import read_contents
from imgseg.io.decoding import ReadOptions
from imgseg.io.read import read_stack

_GOLDEN = Path(__file__).parents[1] / "tests" / "compression" / "golden"
_HEADER_BYTES = 31


def resealed(data: bytes, original: bytes) -> bytes:
    """`data` with right checksums in the places where `original` has them."""

    def checksum(part: bytes | bytearray) -> bytes:
        return zlib.crc32(part).to_bytes(4, "little")

    if original[8] == 1:
        return data[:-4] + checksum(data[:-4])
    _, bounds = read_contents(io.BytesIO(original), ReadOptions())
    sealed = bytearray(data[:-4])
    for start, stop in pairwise(bounds):
        sealed[stop - 4 : stop] = checksum(sealed[start : stop - 4])
    return bytes(sealed) + checksum(sealed[: bounds[0]])


def damaged(original: bytes, random: np.random.Generator) -> bytes:
    body = np.frombuffer(original, np.uint8).copy()
    kind = random.integers(4)
    if kind == 0:
        body[random.integers(8, _HEADER_BYTES)] = random.choice([0, 1, 3, 64, 128, 255])
    elif kind == 1:
        body[random.integers(len(body), size=3)] ^= 1 << random.integers(8, dtype=np.uint8)
    else:
        start = random.integers(_HEADER_BYTES, len(body))
        body[start:] = random.integers(256, size=len(body) - start if kind == 2 else 1)
    return resealed(body.tobytes(), original)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rounds", type=int)
    parser.add_argument("--only", default="*", help="a pattern for the golden files to start from")
    arguments = parser.parse_args()
    # Numba's cache does not know of the setting, so checked kernels need a cache of their own.
    cache = Path(tempfile.gettempdir(), f"imgseg-bounds-checked-{os.getuid()}")
    os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(cache))
    if "numba" in sys.modules:
        raise SystemExit("numba was imported too early for its bounds to be checked")
    originals = [path.read_bytes() for path in sorted(_GOLDEN.glob(f"{arguments.only}.qtd"))]
    random, refused = np.random.default_rng(0), 0
    for number in range(arguments.rounds):
        try:
            read_stack(damaged(originals[number % len(originals)], random), max_pixels=10**5)
        except imgseg.InputError as error:
            if not isinstance(error.__cause__, imgseg.InputError):
                raise
            refused += 1
    print(f"{refused} of {arguments.rounds} refused")


if __name__ == "__main__":
    main()
