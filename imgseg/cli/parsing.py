# ruff: noqa
from imgseg.cli.options import byte_size, label_value, listed, one_of, parser, patterns  # SHIM
