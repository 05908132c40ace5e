# ruff: noqa
from imgseg.batch.reading import JobReader as Sources  # SHIM
from imgseg.batch.reading import JobReader  # SHIM
Sources = lambda *a, legend=None, **k: JobReader(*a, **k, **({"class_map": legend} if legend is not None else {}))  # SHIM
