"""Reading and writing PNG and animated PNG."""
# ruff: noqa  # SHIM

from imgseg.io.png.chunks import GREY as GREY  # noqa  # fmt: skip  # SHIM
from imgseg.io.png.chunks import INDEXED as INDEXED  # noqa  # fmt: skip  # SHIM
from imgseg.io.png.writing import QUICK_LEVEL as QUICK_LEVEL  # noqa  # fmt: skip  # SHIM
from imgseg.io.png.chunks import SIGNATURE as SIGNATURE  # noqa  # fmt: skip  # SHIM
from imgseg.io.png.writing import libdeflate as deflate  # noqa  # fmt: skip  # SHIM
from imgseg.io.png.writing import encode_png as encode_png  # noqa  # fmt: skip  # SHIM
from imgseg.io.png.chunks import read_header as read_header  # noqa  # fmt: skip  # SHIM
