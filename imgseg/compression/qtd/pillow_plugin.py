"""A Pillow plugin that lets `PIL.Image.open` read .qtd files."""

import io
from typing import IO, cast

import numpy as np
import PIL.Image
from PIL import ImageFile, ImagePalette

from imgseg.compression.qtd import container
from imgseg.compression.qtd.codec import decode_frame
from imgseg.compression.qtd.container import SAMPLE_TYPES, QtdContents
from imgseg.io.colour import mask_as_alpha
from imgseg.io.decoding import ReadOptions
from imgseg.io.files import reading
from imgseg.io.qtd import MAGIC
from imgseg.runtime.errors import InputError

# Our limit on pixels is lifted, because Pillow applies its own.
_NO_LIMIT = 2**64
_GREY_MODES = {"uint8": "L", "uint16": "I;16", "int8": "I", "int16": "I", "int32": "I"}
_GREY_MODES |= {"float16": "F", "float32": "F"}
# The keys are the number of bands and whether there is alpha.
_COLOUR_MODES = {(1, True): "LA", (3, False): "RGB", (3, True): "RGBA"}
_RAW_TYPES = {"I;16": "<u2", "I": "=i4", "F": "=f4"}


def register_qtd_opener() -> None:
    """Let `PIL.Image.open` read .qtd files. `seek` picks a frame of a stack.

    A file whose samples no mode of Pillow holds, such as 16-bit colour, raises `OSError`.

    Examples
    --------
    >>> import io, imgseg
    >>> register_qtd_opener()
    >>> PIL.Image.open(io.BytesIO(imgseg.encode_qtd(np.ones((2, 3), np.float32)))).mode
    'F'
    """
    PIL.Image.register_open(
        _QtdImageFile.format, _QtdImageFile, lambda start: start.startswith(MAGIC)
    )
    PIL.Image.register_extension(_QtdImageFile.format, ".qtd")
    PIL.Image.register_decoder(_QtdImageFile.format, _QtdDecoder)


class _QtdImageFile(ImageFile.ImageFile):
    """An opened .qtd file. Its header is read at once, and a frame when Pillow loads it."""

    format = "QTD"
    format_description = "imgseg's format with a bounded error"

    def _open(self) -> None:
        # Pillow closes the file after loading a frame, and later ones need it.
        self._data = cast(IO[bytes], self.fp).read()
        try:
            with reading(self._data) as file:
                contents, _ = container.read_contents(file, ReadOptions(None, _NO_LIMIT))
        except InputError as error:
            raise OSError(str(error)) from error
        self._contents = contents
        self.n_frames, self.is_animated = contents.frames, contents.frames > 1
        metadata = contents.metadata
        known = {"icc_profile": metadata.icc_profile, "dpi": metadata.dpi}
        self.info.update({key: value for key, value in known.items() if value})
        self._select_frame(0)

    def seek(self, frame: int) -> None:
        if not 0 <= frame < self.n_frames:
            raise EOFError(f"there is no frame {frame}")
        if frame != self._frame:
            self._select_frame(frame)
            self.fp = self.fp or io.BytesIO(self._data)

    def tell(self) -> int:
        return self._frame

    def _select_frame(self, frame: int) -> None:
        """Make `frame` the one that Pillow loads next.

        The size, mode and palette are all reset, because methods such as `thumbnail` and `putalpha`
        change them in place.
        """
        header, table = self._contents.header, self._contents.metadata.colour_table
        self._frame, self._im = frame, None
        self._size, self._mode = (header.width, header.height), _mode(self._contents)
        colours = np.array(table, np.uint8).tobytes()
        self.palette = ImagePalette.raw("RGB", colours) if self.mode == "P" else None
        self.tile = [ImageFile._Tile(self.format, (0, 0, *self.size), 0, (self._data, frame))]


class _QtdDecoder(ImageFile.PyDecoder):
    """Decodes one frame, and hands its pixels to Pillow."""

    _pulls_fd = True

    def decode(self, buffer: object) -> tuple[int, int]:
        data, frame = self.args
        try:
            with reading(data) as file:
                image = mask_as_alpha(decode_frame(file, ReadOptions(frame, _NO_LIMIT)).image)
        except InputError as error:
            raise OSError(str(error)) from error
        self.set_as_raw(image.pixels.astype(_RAW_TYPES.get(self.mode, "u1")).tobytes())
        return -1, 0


def _mode(contents: QtdContents) -> str:
    """Return the Pillow mode that holds a file's samples, or raise `OSError` if there is none."""
    header = contents.header
    kind, mode = SAMPLE_TYPES[header.sample_type].name, None
    if header.channels == 1:
        mode = "P" if kind == "uint8" and contents.metadata.colour_table else _GREY_MODES.get(kind)
    elif kind == "uint8" and header.flags == container.CMYK:
        mode = "CMYK"
    elif kind == "uint8":
        mode = _COLOUR_MODES.get((header.bands, header.channels > header.bands))
    if mode is None:
        raise OSError(f"Pillow cannot hold {header.channels} × {kind}; use imgseg.decode_qtd")
    return mode
