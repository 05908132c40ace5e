# ruff: noqa
from imgseg.batch.reading import JobReader as Sources  # SHIM
