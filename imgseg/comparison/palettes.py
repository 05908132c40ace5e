"""Palette compression as a method of `compare`, so that -k and --loss can be swept and ranked.

It is not in the table of segmentation methods, because its result is a file and not a label map.
"""

import time
from dataclasses import dataclass
from typing import Any, cast

from imgseg.batch.jobs import Job, sizes_row
from imgseg.compression.compress import compress_picture
from imgseg.compression.palette.options import OPTIONS, PaletteOptions
from imgseg.compression.palette.preparation import to_eight_bits, with_channels
from imgseg.core.image import Image
from imgseg.io.decoding import ReadOptions
from imgseg.io.files import read_bytes
from imgseg.io.read import as_image, read_animation, read_stored
from imgseg.metrics.fidelity import Fidelity, finite_or_none
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import InputError
from imgseg.runtime.notices import collect_notices
from imgseg.runtime.options import Values
from imgseg.runtime.threads import cached
from imgseg.segmentation.pipeline import Method, Pipeline, Result, Scoring, Setting


def _parse_loss(text: str) -> float:
    """Parse a value of --loss. A whole number stays an int, so that it prints as it was typed."""
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a number from 0 to 100.") from None


def _check(values: Values) -> None:
    PaletteOptions(k=values["k"], loss=values["loss"])  # It checks them when it is made.


LOSS_OPTION = OPTIONS["loss"]._replace(parse=_parse_loss, metavar="L", sweepable=True)
PALETTE = Method(
    "palette",
    "a small indexed PNG",
    cast(Any, compress_picture),  # `Compressor` calls this. It gives a file, not a segmentation.
    # The last option is the x axis of the charts, which have a curve for each value of the other.
    (LOSS_OPTION, OPTIONS["k"]._replace(sweepable=True)),
    sweep={"loss": (0, 30, 60), "k": (32, 64, 128, 256)},
    check=_check,
)


@dataclass
class Compressed(Result):
    """The result of a palette setting: the bytes of a PNG file, in place of a segmentation."""

    data: bytes = b""

    @cached
    def pixels(self) -> Array:
        """The file's decoded pixels, with the same channels as the original."""
        decoded, channels = read_stored(self.data, ReadOptions()), self.image.channels
        return with_channels(to_eight_bits(decoded), channels)[..., :channels]


class Compressor(Pipeline):
    """Compresses one still image under any number of settings, just as `compress` does.

    `data` and `name` are the bytes and the name of the file that the image came from, if any.
    `whole` is false if the image is one frame of that file.
    """

    def __init__(
        self, picture: Image, data: bytes | None = None, name: str = "", whole: bool = True
    ) -> None:
        # The results are shown beside the 8-bit picture that they approximate.
        super().__init__(as_image(to_eight_bits(picture)), Scoring(silhouette=False))
        self._picture, self._data, self._name, self._whole = picture, data, name, whole

    @classmethod
    def for_job(cls, read_options: ReadOptions, job: Job) -> "Compressor":
        data = read_bytes(job.source())
        if read_animation(data, read_options):
            raise InputError("is an animation; choose one of its frames to compare with `frame`")
        picture = read_stored(data, read_options, job.source())
        return cls(picture, data, job.name, whole=read_options.frame is None)

    def run(self, setting: Setting, measured: tuple[int, Fidelity] | None = None) -> Compressed:
        started, values = time.perf_counter(), setting.values
        keywords = {option.name: values[option.name] for option in setting.method.options}
        # A notice such as "larger than the input" would repeat for every setting, and the table
        # says the same.
        with collect_notices():
            options, data = PaletteOptions(**keywords, scored=True), self._data
            file = compress_picture(
                self._picture, options, "png", data=data, name=self._name, whole=self._whole
            )
        result = Compressed(self.image, setting, values, self.image, keywords, data=file.data)
        row = result.row
        row.update(width=self.image.width, height=self.image.height, method=setting.method.name)
        row.update(keywords, psnr=finite_or_none(file.psnr), quality=file.quality)
        row.update(sizes_row(len(data), len(file.data)) if data else {"bytes_out": len(file.data)})
        row["seconds"] = time.perf_counter() - started
        return result


def reconstruction(result: Result) -> Array:
    """The picture that a result gives back: its palette colours, or its segments' mean colours."""
    return result.pixels if isinstance(result, Compressed) else result.segmentation.mean_image()
