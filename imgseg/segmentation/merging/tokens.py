# ruff: noqa
from imgseg.segmentation.merging.embeddings import DEPTHS as DEPTHS  # SHIM
from imgseg.segmentation.merging.embeddings import patch_tokens as patch_tokens  # SHIM
