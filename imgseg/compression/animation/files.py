"""Compresses the file of an animation, either into a new file or in place.

This module decides which metadata to keep, and when the original is better than the result.
"""

import math
from dataclasses import replace

from imgseg.compression.animation.encoder import AnimationEncoder, CompressionStamp
from imgseg.compression.palette.encoder import CompressedFile
from imgseg.compression.palette.options import COLORS, PaletteOptions
from imgseg.core.animation import PROFILE_IGNORED, STAMP_CHUNK, WEBP_PROFILE, Animation
from imgseg.runtime.errors import OutputError
from imgseg.runtime.notices import notice


def compress_animation(
    animation: Animation, data: bytes | None, options: PaletteOptions, file_format: str
) -> CompressedFile:
    """Compress an animation into a new file.

    `data` is the file that it was read from, if any. In the same format, and unless the user fixed
    the palette, the result is never larger than that.
    """
    if animation.caveat:
        notice(animation.caveat)
    profile = [chunk for chunk in animation.ancillary if chunk.name == WEBP_PROFILE]
    ancillary = [
        chunk for chunk in animation.ancillary if chunk.name not in (STAMP_CHUNK, WEBP_PROFILE)
    ]
    ancillary = ancillary if options.keep_metadata else []
    if file_format == animation.file_format:
        ancillary += profile
    else:
        if ancillary:
            notice("an animation's text, EXIF and XMP are kept only in its own format")
        if profile:
            notice(PROFILE_IGNORED)
        ancillary = []
    own_file = data if file_format == animation.file_format and options.palette is None else None
    return _encode_or_keep(replace(animation, ancillary=ancillary), own_file, options, file_format)


def compress_animation_in_place(
    animation: Animation, data: bytes, options: PaletteOptions
) -> CompressedFile:
    """Return the bytes that may overwrite an animation: a smaller file, or else the original.

    The result is stamped with its setting, so that a second run does not lose as much again.
    """
    original = CompressedFile.unchanged(data, options.k)
    if animation.caveat:
        notice(f"the original is kept, since {animation.caveat}")
        return original
    if _is_compressed_as_far(CompressionStamp.of(animation), options) and options.allows(data):
        notice("is already compressed at least this much, so the original is kept")
        return original
    ancillary = [chunk for chunk in animation.ancillary if chunk.name != STAMP_CHUNK]
    animation = replace(animation, ancillary=ancillary)
    try:
        return _encode_or_keep(animation, data, options, animation.file_format, stamped=True)
    except OutputError as error:
        notice(f"the original is kept, since {error}")
        return original


def _is_compressed_as_far(stamp: CompressionStamp | None, options: PaletteOptions) -> bool:
    """Whether the settings recorded in a file by an earlier run are as lossy as `options` ask."""
    if stamp is None or options.palette is not None:
        return False
    if options.loss is None and options.limited:
        # A size limit that is already met needs no loss. Quality and PSNR can be measured only
        # against a file that has lost nothing yet.
        untouched = stamp.loss == 0 and stamp.k == COLORS
        return stamp.k <= options.k and not (untouched and options.has_floor)
    return stamp.k <= options.k and stamp.loss >= round(options.effective_loss(is_flat_art=False))


def _encode_or_keep(
    animation: Animation,
    own_file: bytes | None,
    options: PaletteOptions,
    file_format: str,
    stamped: bool = False,
) -> CompressedFile:
    """Encode an animation, but keep its original bytes, `own_file`, if they are the better result.

    The original must meet the limits in `options`. It wins if it is no larger, or if it is a GIF
    whose pixels would change although the options ask for the best quality.
    """
    result = AnimationEncoder(animation, options, file_format, stamped).best()
    if own_file is None or not options.allows(own_file):
        return result
    wants_best = options.loss == 0 or (options.loss is None and options.max_bytes is not None)
    may_be_exact = file_format == "gif" and options.k == COLORS and not options.has_floor
    if len(result.data) >= len(own_file):
        sizes = f"{len(result.data):,} bytes against {len(own_file):,}"
        notice(f"cannot be made smaller ({sizes}), so the original is kept")
    elif wants_best and may_be_exact and math.isfinite(result.psnr):
        notice("a smaller file would change some pixels, so the original is kept")
    else:
        return result
    return CompressedFile.unchanged(own_file, options.k)
