"""The file that stores a trained model. docs/train.md defines its format.

It is a weights file as in `nn/weights.py`, with the normalisation's arrays and a JSON description
beside the layers. Files come from other people, so every size and shape is checked before memory
is allocated for it or a kernel, which checks no bounds, is given it.
"""

import io
import json
import math
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np

from imgseg.nn.unet import SCALES
from imgseg.nn.weights import Layer, pack_layers, unpack_layers
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError
from imgseg.segmentation.trained.normalisation import Levels, Normalisation

FORMAT_VERSION = 1
KINDS = ("classes", "objects")
# At each of these working scales, 16 of the network's pixels are a whole number of the picture's.
WORKING_SCALES = (2, 4 / 3, 1, 2 / 3, 1 / 2, 1 / 3, 1 / 4, 1 / 6, 1 / 8, 1 / 12, 1 / 16)
MAX_CLASSES = 64
MAX_CLASS_NUMBER = 2**24 - 1  # The number that a white scribble has.

_MAX_BYTES = 16 << 20  # The limit for the arrays once decompressed. A model's take 0.3 MB.
_MAX_CHANNELS = 4 * MAX_CLASSES
_NOT_A_MODEL = "is not a model; make one with imgseg train"


def encode_model(fields: Mapping[str, Any]) -> bytes:
    """Return the file's content for the fields of a `Model`."""
    normalisation: Normalisation = fields["normalisation"]
    description = {
        "format": FORMAT_VERSION,
        "kind": fields["kind"],
        "classes": [{"number": n, "name": fields["names"].get(n)} for n in fields["classes"]],
        "scale": fields["scale"],
        "bands": normalisation.bands,
        "sample_type": normalisation.sample_type,
        "levels_per_picture": normalisation.per_picture,
        "training": fields["training"],
    }
    layers = pack_layers(fields["layers"], "unet")
    arrays = {
        "model": np.frombuffer(json.dumps(description).encode(), np.uint8),
        **normalisation.levels._asdict(),
        "projection": normalisation.projection,
        **{name: array.astype(np.float16) for name, array in layers.items()},
    }
    file = io.BytesIO()
    np.savez_compressed(file, **arrays)
    return file.getvalue()


def decode_model(file: BinaryIO) -> dict[str, Any]:
    """Read and check a model file, and return the keyword arguments for a `Model`.

    Call it within `reading`, which turns the errors of zipfile, NumPy and json into one line.
    """
    arrays = _read_arrays(file)
    description = json.loads(arrays.pop("model").tobytes())
    _require(isinstance(description, dict), "its description")
    version = description.get("format")
    _require(isinstance(version, int) and version >= 1, "its format version")
    if version > FORMAT_VERSION:
        raise InputError(f"is a model of format {version}, which is too new; upgrade imgseg")

    def entry(key: str, kind: Any) -> Any:
        _require(isinstance(description.get(key), kind), f"the entry {key!r}")
        return description[key]

    kind, scale = entry("kind", str), entry("scale", int | float)
    _require(kind in KINDS and scale in WORKING_SCALES, "its kind or scale")
    classes, names = _classes(entry("classes", list))
    _require(len(classes) >= 2 if kind == "classes" else not classes, "its classes")
    _require(all(np.isfinite(each).all() for each in arrays.values()), "a number")
    centres, spreads, projection = (
        arrays[name].astype(float) for name in ("centres", "spreads", "projection")
    )
    _require(
        centres.shape == spreads.shape == projection.shape[1:] == (entry("bands", int),)
        and projection.size > 0
        and bool((spreads > 0).all()),
        "its normalisation",
    )
    layers = [
        Layer(*(np.ascontiguousarray(each, np.float32) for each in layer))
        for layer in unpack_layers(arrays, "unet")
    ]
    _check_layers(layers, len(projection), len(classes) or 2)
    per_picture, sample_type = entry("levels_per_picture", bool), entry("sample_type", str)
    normalisation = Normalisation(Levels(centres, spreads), per_picture, sample_type, projection)
    return {
        "kind": kind,
        "classes": classes,
        "names": names,
        "scale": scale,
        "normalisation": normalisation,
        "layers": layers,
        "training": entry("training", dict),
    }


def _read_arrays(file: BinaryIO) -> dict[str, Array]:
    """Read the archive's arrays. Unlike `np.load`, this trusts no size that the file claims."""
    if file.read(2) != b"PK":
        raise InputError(_NOT_A_MODEL)
    arrays = {}
    with zipfile.ZipFile(file) as archive:
        if "model.npy" not in archive.namelist():
            raise InputError(_NOT_A_MODEL)
        if (size := sum(member.file_size for member in archive.infolist())) > _MAX_BYTES:
            raise InputError(f"holds {size:,} bytes, far more than any model; get a good copy")
        for member in archive.infolist():
            # Only deflate is decompressed in bounded steps.
            _require(member.compress_type <= zipfile.ZIP_DEFLATED, "its compression")
            with archive.open(member) as stream:
                content = io.BytesIO(stream.read(member.file_size))
            _require(np.lib.format.read_magic(content) == (1, 0), "an array")
            shape, _, dtype = np.lib.format.read_array_header_1_0(content)
            fits = math.prod(shape) * dtype.itemsize <= member.file_size
            _require(dtype.kind in "uf" and fits, "an array")
            content.seek(0)
            arrays[member.filename.removesuffix(".npy")] = np.load(content, allow_pickle=False)
    return arrays


def _classes(entries: list[Any]) -> tuple[tuple[int, ...], dict[int, str]]:
    """Return the numbers and the names in the description's list of classes."""
    for each in entries:
        _require(isinstance(each, dict) and isinstance(each.get("name"), str | None), "a class")
        _require(type(each.get("number")) is int, "a class")
        _require(0 <= each["number"] <= MAX_CLASS_NUMBER, "a class")
    numbers = tuple(each["number"] for each in entries)
    _require(len(set(numbers)) == len(numbers) <= MAX_CLASSES, "its classes")
    return numbers, {each["number"]: each["name"] for each in entries if each.get("name")}


def _check_layers(layers: Sequence[Layer], planes: int, outputs: int) -> None:
    """Raise unless the layers form a U-Net, of any width, from these planes to these outputs."""
    _require(len(layers) == 3 * SCALES, "its network")
    widths = [4 * planes, *(layer.biases.size for layer in layers)]
    for layer, before, after in zip(layers, widths, widths[1:], strict=False):
        fits = layer.weights.shape == (after, before, 3, 3) and layer.biases.ndim == 1
        _require(fits and after % 4 == 0 and 0 < after <= _MAX_CHANNELS, "its network")
    skips, added = widths[2 : 2 * SCALES : 2], widths[2 * SCALES : -2]
    _require(skips[::-1] == added and widths[-1] == 4 * outputs, "its network")


def _require(condition: bool, part: str) -> None:
    if not condition:
        raise InputError(f"is a damaged model, since {part} cannot be right; get a good copy")
