"""Compression of an animation's file: what it keeps, and when the original is better."""

import math
from dataclasses import replace

from imgseg.compression.animation.compressor import ClipCompressor
from imgseg.compression.palette.compressor import Compressed
from imgseg.compression.palette.options import PaletteOptions
from imgseg.io.chunks import Chunk
from imgseg.io.clips import STAMP, Clip
from imgseg.runtime.defaults import COLORS, LOSS
from imgseg.runtime.errors import OutputError
from imgseg.runtime.notices import notice


def compress_clip(
    clip: Clip, data: bytes | None, options: PaletteOptions, file_format: str
) -> Compressed:
    """A new file. If `data` is the clip's own file in that format, the result is never larger."""
    notes = [note for note in clip.notes if note.name != STAMP and options.keep_metadata]
    if notes and file_format != clip.file_format:
        notes = []
        notice("an animation's text, EXIF and XMP are kept only in its own format")
    own_file = data if file_format == clip.file_format and options.palette is None else None
    return _compressed(replace(clip, notes=notes), own_file, options, file_format)


def compress_clip_in_place(clip: Clip, data: bytes, options: PaletteOptions) -> Compressed:
    """What may replace the file. It is stamped, so that another run does not lose as much again."""
    original, loss = Compressed(data, math.inf, options.k), options.loss
    wanted = bytes([round(LOSS if loss is None else loss), options.k - 1])
    stamp = dict(clip.notes).get(STAMP, b"")
    as_far = len(stamp) == 2 and stamp[0] >= wanted[0] and stamp[1] <= wanted[1]
    if as_far and options.allows(data) and options.palette is None:
        notice("is already compressed this far, so the original is kept")
        return original
    notes = [note for note in clip.notes if note.name != STAMP] + [Chunk(STAMP, wanted)]
    try:
        return _compressed(replace(clip, notes=notes), data, options, clip.file_format)
    except OutputError as error:
        notice(f"the original is kept, since {error}")
        return original


def _compressed(
    clip: Clip, own_file: bytes | None, options: PaletteOptions, file_format: str
) -> Compressed:
    result = ClipCompressor(clip, options, file_format).best()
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
