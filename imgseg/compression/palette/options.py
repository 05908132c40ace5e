"""What a caller may ask of palette compression, checked once."""

from dataclasses import dataclass

from imgseg.compression.palette.defaults import DITHER_PATTERNS
from imgseg.runtime.arrays import Array
from imgseg.runtime.defaults import COLORS, LOSS
from imgseg.runtime.errors import OptionError, OutputError, check_choice, check_number


@dataclass(frozen=True, eq=False)
class PaletteOptions:
    """The arguments of `compress`, which describes them."""

    k: int = COLORS
    dither: float | None = None
    loss: float | None = None
    effort: int | None = None
    max_bytes: int | None = None
    min_psnr: float | None = None
    palette: Array | None = None
    keep_metadata: bool = False
    dither_pattern: str = "diffusion"

    def __post_init__(self) -> None:
        check_number("k", self.k, 2, COLORS, whole=True)
        check_number("dither", self.dither or 0, 0, 1)
        check_number("loss", self.loss or 0, 0, 100)
        check_number("effort", 1 if self.effort is None else self.effort, 1, 10, whole=True)
        check_number("max_bytes", self.max_bytes or 0, 0)
        check_number("min_psnr", self.min_psnr or 0, 0)
        check_choice("dither_pattern", self.dither_pattern, DITHER_PATTERNS)
        if self.dither_pattern == "ordered" and self.loss:
            raise OptionError(
                '`loss` would break the pattern of `dither_pattern="ordered"`; drop one'
            )

    @property
    def limited(self) -> bool:
        return self.max_bytes is not None or self.min_psnr is not None

    def plain_loss(self, is_flat_art: bool) -> float:
        """The loss where there is no limit to meet."""
        if self.loss is not None:
            return self.loss
        # In a fixed palette, whose error may be large, loss would redraw art.
        exacting = self.dither_pattern == "ordered" or (self.palette is not None and is_flat_art)
        return 0 if exacting else LOSS

    def allows(self, file: bytes) -> bool:
        return self.max_bytes is None or len(file) <= self.max_bytes

    def check_met(self, file: bytes, psnr: float) -> None:
        """Refuse the nearest that a search came, if it misses a limit."""
        if self.min_psnr is not None and psnr < self.min_psnr:
            raise OutputError(f"the best reachable is {psnr:.2f} dB; lower `min_psnr`")
        if not self.allows(file):
            remedy = "raise `max_bytes`"
            remedy += " or lower `min_psnr`" if self.min_psnr is not None else ""
            remedy += " or use a smaller palette" if self.palette is not None else ""
            raise OutputError(f"the smallest reachable is {len(file):,} bytes; {remedy}")
