"""Feed the decoder damaged files whose checksum is repaired, with bounds checking on.

Anything but a picture or an `InputError` from imgseg's own checks ends the run with a traceback.
"""

import argparse
import os
import tempfile
import zlib
from pathlib import Path

import numpy as np

import imgseg

_GOLDEN = Path(__file__).parents[1] / "tests" / "compression" / "golden"
_HEADER_BYTES = 31


def damaged(original: bytes, random: np.random.Generator) -> bytes:
    body = np.frombuffer(original[:-4], np.uint8).copy()
    kind = random.integers(4)
    if kind == 0:
        body[random.integers(8, _HEADER_BYTES)] = random.choice([0, 1, 3, 64, 128, 255])
    elif kind == 1:
        body[random.integers(len(body), size=3)] ^= 1 << random.integers(8, dtype=np.uint8)
    else:
        start = random.integers(_HEADER_BYTES, len(body))
        body[start:] = random.integers(256, size=len(body) - start if kind == 2 else 1)
    return body.tobytes() + zlib.crc32(body.tobytes()).to_bytes(4, "little")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rounds", type=int)
    parser.add_argument("--only", default="*", help="a pattern for the golden files to start from")
    arguments = parser.parse_args()
    # Numba's cache does not know of the setting, so checked kernels need a cache of their own.
    cache = Path(tempfile.gettempdir(), f"imgseg-bounds-checked-{os.getuid()}")
    os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(cache))
    originals = [path.read_bytes() for path in sorted(_GOLDEN.glob(f"{arguments.only}.qtd"))]
    random, refused = np.random.default_rng(0), 0
    for number in range(arguments.rounds):
        try:
            imgseg.decode_qtd(damaged(originals[number % len(originals)], random), max_pixels=10**5)
        except imgseg.InputError as error:
            if isinstance(error.__cause__, IndexError):
                raise
            refused += 1
    print(f"{refused} of {arguments.rounds} refused")


if __name__ == "__main__":
    main()
