# ruff: noqa
from imgseg.cli.options import flag, flags, typed_values  # SHIM
