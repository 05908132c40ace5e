# ruff: noqa
from imgseg.compression.qtd.codec import decode_frame, decode_stack  # SHIM
