# ruff: noqa
from imgseg.io.label_maps import MAX_PNG_LABEL as MAX_PNG_LABEL  # SHIM
from imgseg.io.label_maps import natural_label_format as natural_label_format  # SHIM
from imgseg.io.label_maps import encode_labels as encode_labels  # SHIM
from imgseg.io.label_maps import label_colours as label_colours  # SHIM
from imgseg.io.label_maps import read_label_map as read_label_map  # SHIM
from imgseg.io.label_maps import read_mask as read_mask  # SHIM
from imgseg.io.label_maps import read_truths as read_truths  # SHIM
from imgseg.core.label_map import VOID as VOID  # SHIM
from imgseg.core.label_map import as_labels as as_labels  # SHIM
from imgseg.annotations.files import read_labels as read_labels  # SHIM
from imgseg.annotations.files import has_frames as has_frames  # SHIM
