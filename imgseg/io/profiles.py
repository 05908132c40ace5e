# ruff: noqa
from imgseg.io.colour import colour_space_of as colour_space_of  # noqa  # fmt: skip  # SHIM
from imgseg.io.colour import is_hdr as is_hdr  # noqa  # fmt: skip  # SHIM
from imgseg.io.colour import profile_of as profile_of  # noqa  # fmt: skip  # SHIM
