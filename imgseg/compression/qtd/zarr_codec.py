"""The Zarr 3 codec `imgseg.qtd`, which stores each chunk of an array as a .qtd file."""

import asyncio
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from imgseg.compression.qtd.codec import encode_qtd
from imgseg.compression.qtd.container import SAMPLE_TYPES
from imgseg.core.image import Image
from imgseg.core.stack import MAX_FRAMES, Stack
from imgseg.io.read import read_stack
from imgseg.runtime.errors import InputError, OptionError, check_number

try:
    from zarr.abc.codec import ArrayBytesCodec
except ImportError as error:
    raise ImportError("the Zarr codec needs Zarr 3: pip install 'imgseg[zarr]'") from error

if TYPE_CHECKING:
    from zarr.abc.buffer import Buffer, NDBuffer
    from zarr.core.array_spec import ArraySpec

NAME = "imgseg.qtd"
_COLOUR_CHANNELS = 4  # A last axis of up to this length is taken to hold channels.


@dataclass(frozen=True)
class QtdCodec(ArrayBytesCodec):
    """Stores a Zarr array's chunks so that no sample changes by more than `max_error`.

    A chunk's last two axes are a picture's rows and columns. If the last axis has at most four
    elements, it holds channels, and the two before it are the rows and columns. Any earlier axes
    make a stack. Samples equal to the fill value stay exact, and no other sample is rounded to it.

    Parameters
    ----------
    max_error : float
        In sample units. 0 is lossless, and a larger bound gives smaller chunks.

    Examples
    --------
    >>> import zarr
    >>> codec = QtdCodec(max_error=0.5)
    >>> array = zarr.create_array({}, data=np.eye(9) * 7, serializer=codec, compressors=None)
    >>> bool(np.abs(array[:] - np.eye(9) * 7).max() <= 0.5)
    True
    """

    max_error: float = 0
    is_fixed_size = False

    def __post_init__(self) -> None:
        # A percentage is refused, because each chunk has a different range.
        check_number("max_error", self.max_error, 0)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return cls(**data.get("configuration", {}))

    def to_dict(self) -> dict[str, Any]:
        return {"name": NAME, "configuration": {"max_error": float(self.max_error)}}

    def evolve_from_array_spec(self, array_spec: "ArraySpec") -> Self:
        dtype = array_spec.dtype.to_native_dtype()
        if dtype.newbyteorder("=") not in SAMPLE_TYPES:
            raise OptionError(f"{NAME} holds floats and integers of up to 32 bits, not {dtype}")
        return self

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: "ArraySpec") -> int:
        raise NotImplementedError("a chunk's size depends on its samples")

    async def _encode_single(self, chunk_data: "NDBuffer", chunk_spec: "ArraySpec") -> "Buffer":
        chunk = chunk_data.as_numpy_array()
        axes = 3 if chunk.ndim > 2 and chunk.shape[-1] <= _COLOUR_CHANNELS else 2
        shape = (1, 1, *chunk.shape)[-axes:]
        # If there are too many frames for a stack, they are joined into one tall picture.
        if chunk.size > MAX_FRAMES * math.prod(shape):
            shape = (chunk.size // math.prod(shape[1:]), *shape[1:])
        nodata = float(chunk_spec.fill_value)
        stack = Stack(Image(frame, nodata=nodata) for frame in chunk.reshape(-1, *shape))
        picture = stack if len(stack.frames) > 1 else stack.frames[0]
        data = await asyncio.to_thread(encode_qtd, picture, self.max_error)
        return chunk_spec.prototype.buffer.from_bytes(data)

    async def _decode_single(self, chunk_data: "Buffer", chunk_spec: "ArraySpec") -> "NDBuffer":
        size, dtype = math.prod(chunk_spec.shape), chunk_spec.dtype.to_native_dtype()
        stack = await asyncio.to_thread(read_stack, chunk_data.to_bytes(), max_pixels=size)
        chunk = np.asarray(stack)
        if chunk.size != size or chunk.dtype != dtype.newbyteorder("="):
            raise InputError(
                f"a chunk holds {chunk.size:,} samples of {chunk.dtype}, "
                "which does not match the array; get a good copy"
            )
        chunk = chunk.reshape(chunk_spec.shape).astype(dtype, copy=False)
        return chunk_spec.prototype.nd_buffer.from_numpy_array(chunk)
