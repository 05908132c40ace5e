# ruff: noqa
from imgseg.features.points import Scaling as Scaling  # SHIM
from imgseg.features.points import normalization as normalizing  # SHIM
from imgseg.features.points import whitening as whitening  # SHIM
