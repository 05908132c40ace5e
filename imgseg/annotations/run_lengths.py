# ruff: noqa
from imgseg.annotations.coco import encode_run_lengths as counts_as_text  # SHIM
from imgseg.annotations.coco import decode_run_lengths as counts_of_text  # SHIM
