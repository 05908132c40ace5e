# ruff: noqa
from imgseg.io.label_maps import MAX_PNG_LABEL as MAX_PNG_LABEL  # SHIM
from imgseg.io.label_maps import write_labels as write_labels  # SHIM
from imgseg.io.label_maps import natural_label_format as natural_label_format  # SHIM
from imgseg.io.label_maps import encode_labels as encode_labels  # SHIM
from imgseg.io.label_maps import label_colours as label_colours  # SHIM
