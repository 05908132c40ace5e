# ruff: noqa
from imgseg.annotations.files import AnnotationSummary as Summary  # SHIM
from imgseg.annotations.files import summarise_file as summary  # SHIM
from imgseg.annotations.files import classes_in_files as kinds_in  # SHIM
