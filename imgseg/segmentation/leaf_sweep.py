# ruff: noqa
from imgseg.segmentation.leaf_errors import SAMPLE_TYPES as SAMPLE_TYPES  # SHIM
from imgseg.segmentation.leaf_errors import score_thresholds as score_thresholds  # SHIM
