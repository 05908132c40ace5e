# ruff: noqa
from imgseg.core.stack import MAX_FRAMES as MAX_FRAMES  # noqa  # fmt: skip  # SHIM
from imgseg.io.decoding import ReadOptions as Request  # noqa  # fmt: skip  # SHIM
from imgseg.io.decoding import SeveralFramesError as SeveralFramesError  # noqa  # fmt: skip  # SHIM
from imgseg.core.stack import check_frames as check_frames  # noqa  # fmt: skip  # SHIM
from imgseg.io.decoding import damaged as damaged  # noqa  # fmt: skip  # SHIM
from imgseg.io.decoding import truncated as truncated  # noqa  # fmt: skip  # SHIM
