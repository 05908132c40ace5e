# ruff: noqa
from imgseg.core.metadata import Chunk as Chunk  # noqa  # fmt: skip  # SHIM
from imgseg.io.png.ancillary import HEX_EXIF as HEX_EXIF  # noqa  # fmt: skip  # SHIM
from imgseg.io.png.chunks import SIGNATURE as SIGNATURE  # noqa  # fmt: skip  # SHIM
from imgseg.io.png.ancillary import TEXT_CHUNKS as TEXT_CHUNKS  # noqa  # fmt: skip  # SHIM
from imgseg.io.png.ancillary import XMP as XMP  # noqa  # fmt: skip  # SHIM
from imgseg.io.png.chunks import insert_chunks as insert_chunks  # noqa  # fmt: skip  # SHIM
from imgseg.io.png.chunks import join_chunks as join_chunks  # noqa  # fmt: skip  # SHIM
from imgseg.io.png.chunks import split_chunks as split_chunks  # noqa  # fmt: skip  # SHIM
