"""Compression of an animation's file: what it keeps, and when the original is better."""

import math
from dataclasses import replace

from imgseg.compression.animation.compressor import ClipCompressor, Stamp
from imgseg.compression.palette.compressor import Compressed
from imgseg.compression.palette.options import PaletteOptions
from imgseg.core.animation import PROFILE_IGNORED, STAMP, WEBP_PROFILE, Clip
from imgseg.runtime.defaults import COLORS
from imgseg.runtime.errors import OutputError
from imgseg.runtime.notices import notice


def compress_clip(
    clip: Clip, data: bytes | None, options: PaletteOptions, file_format: str
) -> Compressed:
    """A new file. If `data` is the clip's own file in that format, the result is never larger."""
    if clip.caveat:
        notice(clip.caveat)
    profile = [note for note in clip.notes if note.name == WEBP_PROFILE]
    notes = [note for note in clip.notes if note.name not in (STAMP, WEBP_PROFILE)]
    notes = notes if options.keep_metadata else []
    if file_format == clip.file_format:
        notes += profile
    else:
        if notes:
            notice("an animation's text, EXIF and XMP are kept only in its own format")
        if profile:
            notice(PROFILE_IGNORED)
        notes = []
    own_file = data if file_format == clip.file_format and options.palette is None else None
    return _compressed(replace(clip, notes=notes), own_file, options, file_format)


def compress_clip_in_place(clip: Clip, data: bytes, options: PaletteOptions) -> Compressed:
    """What may replace the file. It is stamped, so that another run does not lose as much again."""
    original = Compressed(data, math.inf, options.k)
    if clip.caveat:
        notice(f"the original is kept, since {clip.caveat}")
        return original
    if _is_compressed_as_far(Stamp.of(clip), options) and options.allows(data):
        notice("is already compressed this far, so the original is kept")
        return original
    notes = [note for note in clip.notes if note.name != STAMP]
    try:
        return _compressed(
            replace(clip, notes=notes), data, options, clip.file_format, stamped=True
        )
    except OutputError as error:
        notice(f"the original is kept, since {error}")
        return original


def _is_compressed_as_far(stamp: Stamp | None, options: PaletteOptions) -> bool:
    """Whether an earlier run has already taken all the loss that `options` ask for."""
    if stamp is None or options.palette is not None:
        return False
    if options.loss is None and options.limited:
        # A size that is met asks for no loss. A PSNR can be measured only from an untouched clip.
        untouched = stamp.loss == 0 and stamp.k == COLORS
        return stamp.k <= options.k and not (untouched and options.min_psnr is not None)
    return stamp.k <= options.k and stamp.loss >= round(options.plain_loss(is_flat_art=False))


def _compressed(
    clip: Clip,
    own_file: bytes | None,
    options: PaletteOptions,
    file_format: str,
    stamped: bool = False,
) -> Compressed:
    result = ClipCompressor(clip, options, file_format, stamped).best()
    if own_file is None or not options.allows(own_file):
        return result
    wants_best = options.loss == 0 or (options.loss is None and options.max_bytes is not None)
    is_all_kept = file_format == "gif" and options.k == COLORS and options.min_psnr is None
    if len(result.data) >= len(own_file):
        sizes = f"{len(result.data):,} bytes against {len(own_file):,}"
        notice(f"cannot be made smaller ({sizes}), so the original is kept")
    elif wants_best and is_all_kept and math.isfinite(result.psnr):
        notice("a smaller file would change some pixels, so the original is kept")
    else:
        return result
    return Compressed(own_file, math.inf, options.k)
