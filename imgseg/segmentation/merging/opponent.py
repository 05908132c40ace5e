# ruff: noqa
from imgseg.features.colour_spaces import to_opponent as to_opponent  # SHIM
from imgseg.features.colour_spaces import rgb_to_opponent as mix_opponent  # SHIM
from imgseg.features.colour_spaces import opponent_to_rgb as unmix_opponent  # SHIM
