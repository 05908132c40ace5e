"""The options of palette compression. Each is declared here once, with its default and its flag."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import OptionError, check_choice, check_number
from imgseg.runtime.options import Option, byte_count

COLORS = 256  # The largest palette, which is also the default.
MAIN_COLORS = 8  # How many colours `palette` lists by default.
LOSS = 30
# The default effort, and the lower one for a picture of more than `LARGE_PIXELS`.
EFFORT, LARGE_EFFORT, LARGE_PIXELS = 4, 3, 8_000_000
DITHER_PATTERNS = ("diffusion", "ordered")
PALETTE_FILE_FORMATS = ("gpl", "hex", "json", "png", "pal", "act")


def _option(parse: Callable[[str], Any], default: Any, help_text: str, **flag: Any) -> Any:
    """Declare a field of `PaletteOptions`, with what the command line needs to make its flag."""
    return field(default=default, metadata={"parse": parse, "help": help_text, **flag})


@dataclass(frozen=True, eq=False)
class PaletteOptions:
    """The checked arguments of `imgseg.compress`, whose docstring describes them."""

    quality: float | None = _option(
        float,
        None,
        "Make the smallest file with this visual quality (SSIMULACRA2), such as 70.",
        metavar="0..100",
    )
    max_bytes: int | None = _option(
        byte_count, None, "Fit each file in this size, such as 200KB.", metavar="SIZE"
    )
    k: int = _option(int, COLORS, "Use at most N colours, from 2 to 256.", alias="--colors")
    loss: float | None = _option(
        float,
        None,
        "Give up more detail for a smaller file.",
        metavar="0..100",
        shown_default=str(LOSS),
    )
    dither: float | None = _option(
        float,
        None,
        "Dither this strongly, to hide banding in smooth areas.",
        metavar="0..1",
        shown_default="automatic",
    )
    dither_pattern: str = _option(
        str,
        "diffusion",
        "Use diffusion, or ordered for a regular grid of dots.",
        metavar="NAME",
        choices=DITHER_PATTERNS,
    )
    effort: int | None = _option(
        int,
        None,
        "Spend more time for a smaller file, from 1 to 10.",
        shown_default=f"{EFFORT}, or {LARGE_EFFORT} for a large picture",
    )
    min_psnr: float | None = _option(
        float, None, "Make the smallest file that reaches this PSNR.", metavar="DB"
    )
    palette: Array | None = _option(  # noqa: RUF009
        str,
        None,
        "Use the colours of this .gpl, .pal, .act, .hex or .json file, or of this picture.",
        metavar="FILE",
    )
    keep_metadata: bool = _option(bool, False, "Copy text, EXIF and XMP, as --in-place does.")
    scored: bool = False  # Whether to measure the result's quality even without a limit on it.

    def __post_init__(self) -> None:
        check_number("k", self.k, 2, COLORS, whole=True)
        check_number("dither", self.dither or 0, 0, 1)
        check_number("loss", self.loss or 0, 0, 100)
        check_number("effort", 1 if self.effort is None else self.effort, 1, 10, whole=True)
        check_number("max_bytes", self.max_bytes or 0, 0)
        check_number("min_psnr", self.min_psnr or 0, 0)
        check_number("quality", self.quality or 0, 0, 100)
        check_choice("dither_pattern", self.dither_pattern, DITHER_PATTERNS)
        if self.dither_pattern == "ordered" and self.loss:
            raise OptionError(
                '`loss` would break the pattern of `dither_pattern="ordered"`; drop one'
            )

    @property
    def has_floor(self) -> bool:
        """Whether the result must reach a quality or a PSNR, and should then be small."""
        return self.quality is not None or self.min_psnr is not None

    @property
    def limited(self) -> bool:
        """Whether the user set `max_bytes`, `quality` or `min_psnr`, which needs a search."""
        return self.max_bytes is not None or self.has_floor

    @property
    def reports_quality(self) -> bool:
        return self.scored or self.quality is not None

    @property
    def fixed_loss(self) -> float | None:
        """The loss that a search for a size or quality must keep, or None if it may vary it."""
        return 0 if self.dither_pattern == "ordered" else self.loss

    def effective_loss(self, is_flat_art: bool) -> float:
        """Return the loss to use when there is no limit to meet: the user's, or the default."""
        if self.loss is not None:
            return self.loss
        # The error that loss adds grows with the palette's own. That of a fixed palette may be so
        # large that the shapes in flat art would change.
        is_art_in_fixed_palette = is_flat_art and self.palette is not None
        return 0 if self.dither_pattern == "ordered" or is_art_in_fixed_palette else LOSS

    def effort_for(self, pixels: int) -> int:
        """Return the user's effort, or the default for a still picture of this many pixels."""
        return self.effort or (LARGE_EFFORT if pixels > LARGE_PIXELS else EFFORT)

    def allows(self, file: bytes) -> bool:
        """Whether a file is within `max_bytes`."""
        return self.max_bytes is None or len(file) <= self.max_bytes


OPTIONS = {
    each.name: Option(each.name, default=each.default, **each.metadata)
    for each in fields(PaletteOptions)
    if each.metadata
}
