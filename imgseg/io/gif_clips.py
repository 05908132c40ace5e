# ruff: noqa
from imgseg.io.gif import read_gif_animation as read_clip  # noqa  # fmt: skip  # SHIM
from imgseg.io.gif import write_gif_animation as write_clip  # noqa  # fmt: skip  # SHIM
