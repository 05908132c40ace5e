"""TIFF, through tifffile. Importing that takes as long as reading a photo, so it is done late."""

from imgseg.io.formats import Fact, Format
from imgseg.runtime.options import late

FORMATS = (
    Format(
        "TIFF",
        ("tif", "tiff", "btf", "svs"),
        b"II[*+]\0|MM\0[*+]",
        late("imgseg.io.tiff.reading:decode_tiff"),
        encode=late("imgseg.io.tiff.writing:encode_tiff"),
        holds=frozenset(Fact) - {Fact.HDR},
        decode_stack=late("imgseg.io.tiff.stacks:decode_stack"),
        encode_stack=late("imgseg.io.tiff.stacks:encode_stack"),
    ),
)
