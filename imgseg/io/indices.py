# ruff: noqa
from imgseg.io.colour import as_indices as as_indices  # noqa  # fmt: skip  # SHIM
from imgseg.io.png.reading import has_indices as has_indices  # noqa  # fmt: skip  # SHIM
from imgseg.io.colour import remember_indices as remember_indices  # noqa  # fmt: skip  # SHIM
