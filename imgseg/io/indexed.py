# ruff: noqa
from imgseg.io.png.writing import Deflate as Deflate  # noqa  # fmt: skip  # SHIM
from imgseg.io.png.chunks import bit_depth as bit_depth  # noqa  # fmt: skip  # SHIM
from imgseg.io.png.writing import deflate_rows as deflate_rows  # noqa  # fmt: skip  # SHIM
from imgseg.io.png.writing import encode_indexed as encode_indexed  # noqa  # fmt: skip  # SHIM
from imgseg.io.png.writing import packed_rows as packed_rows  # noqa  # fmt: skip  # SHIM
from imgseg.io.pillow import save_with_pillow as save_with_pillow  # noqa  # fmt: skip  # SHIM
