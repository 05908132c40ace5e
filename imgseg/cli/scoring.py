# ruff: noqa
from imgseg.cli.segment_options import score_flags, truth_flags, families_flag  # SHIM
