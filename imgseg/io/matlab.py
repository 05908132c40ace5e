"""Reading ground truth from MATLAB files, as the Berkeley segmentation data set ships it.

SciPy's `loadmat` crashes the process on some damaged files and cannot limit its memory, so the few
parts of the level 5 format that masks need are read here.
"""

import math
import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from imgseg.io.decoding import ReadOptions, damaged, truncated
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError

_HEADER_BYTES = 128
_BYTES_PER_PIXEL = 8  # MATLAB's default type is double.
# The NumPy type for each of MATLAB's numeric element types.
_NUMBERS = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8"}
_NUMBERS |= {12: "i8", 13: "u8"}
_MATRIX, _COMPRESSED = 14, 15
_CELL, _STRUCT, _NUMERIC = 1, 2, range(6, 16)  # The classes of matrices.
_COMPLEX = 0x800


class _MatElement(NamedTuple):
    """A data element of a MAT-file: a type code and its bytes."""

    kind: int
    data: memoryview
    order: str  # The byte order: "<" or ">".

    def numbers(self) -> Array:
        if self.kind not in _NUMBERS:
            raise damaged(f"an element has the unknown type {self.kind}")
        return np.frombuffer(self.data, self.order + _NUMBERS[self.kind])


class _MatArray(NamedTuple):
    """A MATLAB array, cell array or struct, whose contents are still unparsed elements."""

    name: bytes
    kind: int
    shape: tuple[int, ...]
    parts: list[_MatElement]


def decode_matlab(file: BinaryIO, options: ReadOptions) -> Array:
    """Read every `groundTruth{i}.Segmentation` as T×H×W, or else the file's only matrix as H×W."""
    data = file.read()
    if data.startswith(b"MATLAB 7.3"):
        raise InputError("MATLAB 7.3 files are not supported; save it with -v7")
    if len(data) <= _HEADER_BYTES:
        raise truncated()
    order = "<" if data[126:128] == b"IM" else ">"
    elements = _elements(memoryview(data)[_HEADER_BYTES:], order)
    variables = {each.name: each for each in map(_matrix, _inflated(elements, options))}
    if b"groundTruth" not in variables and len(variables) != 1:
        raise InputError("expected a groundTruth cell array or a single matrix")
    matrix = variables.get(b"groundTruth") or next(iter(variables.values()))
    if matrix.kind != _CELL:
        return _array(matrix, options)
    if len(matrix.parts) != math.prod(matrix.shape):
        raise damaged("cells are missing")
    cells = (_field(_matrix(cell), b"Segmentation") for cell in matrix.parts)
    truths = np.stack([_array(cell, options) for cell in cells])
    options.check_size(truths.shape[2], truths.shape[1], len(truths))
    return truths


def _elements(data: memoryview, order: str) -> Iterator[_MatElement]:
    position = 0
    while position + 8 <= len(data):
        kind, length = struct.unpack_from(order + "II", data, position)
        tag, start = position, position + 8
        if kind >> 16:  # A small element has its length and data inside its tag.
            kind, length, start = kind & 0xFFFF, kind >> 16, position + 4
        position = start + length
        if position > len(data):
            raise damaged("an element runs past its end, as in a truncated file")
        yield _MatElement(kind, data[start:position], order)
        if kind != _COMPRESSED:
            position += -(position - tag) % 8


def _inflated(elements: Iterator[_MatElement], options: ReadOptions) -> Iterator[_MatElement]:
    """Decompress any compressed elements, up to a total size that follows from the pixel limit.

    The limit is applied to bytes, because no header gives the size of the matrices inside a cell.
    """
    room = options.max_pixels * _BYTES_PER_PIXEL
    for element in elements:
        if element.kind != _COMPRESSED:
            yield element
            continue
        inflater = zlib.decompressobj()
        tag = inflater.decompress(element.data, 8)
        kind, length = struct.unpack(element.order + "II", tag)
        if (room := room - length) < 0:
            raise InputError(
                f"unpacks to more than the limit of {options.max_pixels:,} pixels; "
                "raise `max_pixels`"
            )
        data = inflater.decompress(inflater.unconsumed_tail, length + 8)
        if not inflater.eof:
            raise damaged("a compressed matrix does not end")
        yield _MatElement(kind, memoryview(data), element.order)


def _matrix(element: _MatElement) -> _MatArray:
    if element.kind != _MATRIX:
        raise damaged("a matrix is missing")
    flags, shape, name, *parts = _elements(element.data, element.order)
    kind = int(flags.numbers()[0]) & (_COMPLEX | 0xFF)
    return _MatArray(bytes(name.data), kind, tuple(map(int, shape.numbers())), parts)


def _field(matrix: _MatArray, wanted: bytes) -> _MatArray:
    """Return the field of a struct that has the name `wanted`."""
    if matrix.kind == _STRUCT:
        name_length, names, *values = matrix.parts
        step = int(name_length.numbers()[0])
        for at, value in enumerate(values):
            if bytes(names.data[at * step : (at + 1) * step]).partition(b"\0")[0] == wanted:
                return _matrix(value)
    raise InputError(f"expected each cell to be a struct with the field {wanted.decode()}")


def _array(matrix: _MatArray, options: ReadOptions) -> Array:
    if matrix.kind not in _NUMERIC:
        raise InputError("expected a full matrix of real numbers")
    options.check_size(math.prod(matrix.shape[1:]), matrix.shape[0])
    values = matrix.parts[0].numbers()
    if min(matrix.shape) < 1 or math.prod(matrix.shape) != values.size:
        raise damaged("a matrix does not have the size that it claims")
    return np.array(values.reshape(matrix.shape, order="F"), values.dtype.newbyteorder("="))
