# ruff: noqa
from imgseg.segmentation.merging.region_features import PROFILE as PROFILE  # SHIM
from imgseg.segmentation.merging.region_features import PAIR as PAIR  # SHIM
from imgseg.segmentation.merging.region_features import SIMILARITY as LIKENESS  # SHIM
from imgseg.segmentation.merging.region_features import input_names as input_names  # SHIM
from imgseg.segmentation.merging.region_features import PairInputs as Inputs  # SHIM
from imgseg.segmentation.merging.region_features import update_profile as update_profile  # SHIM
from imgseg.segmentation.merging.region_features import fill_inputs as fill_inputs  # SHIM
