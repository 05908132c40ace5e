"""The row of .qtd in the table of formats. Its codec lies in a higher layer, so it is named."""

from imgseg.io.formats import Fact, Format
from imgseg.runtime.options import late

MAGIC = b"\x89QTD\r\n\x1a\n"
_CODEC = "imgseg.compression.qtd"

FORMATS = (
    Format(
        ".qtd",
        ("qtd",),
        MAGIC,
        late(f"{_CODEC}.decoding:decode_frame"),
        encode=late(f"{_CODEC}.codec:encode_qtd"),
        holds=frozenset(Fact),
        decode_stack=late(f"{_CODEC}.decoding:decode_stack"),
        encode_stack=late(f"{_CODEC}.codec:encode_qtd"),
        is_archive=True,
    ),
)
