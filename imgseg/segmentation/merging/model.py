# ruff: noqa
from imgseg.segmentation.merging.learned import MergeModel as MergeModel  # SHIM
from imgseg.segmentation.merging.learned import MergeModel as Model  # SHIM
from imgseg.segmentation.merging.learned import model_for as model_for  # SHIM
from imgseg.segmentation.merging.learned import load_model as load_model  # SHIM
