# ruff: noqa
from imgseg.io.png.ancillary import pillow_options as pillow_options  # noqa  # fmt: skip  # SHIM
from imgseg.io.png.ancillary import read_ancillary_chunks as read_notes  # noqa  # fmt: skip  # SHIM
from imgseg.io.png.ancillary import without_orientation as without_orientation  # noqa  # fmt: skip  # SHIM
