"""`compress`, which shrinks a still image or an animation to an indexed PNG, GIF or WebP.

The function and the command both decode their input and then call `compress_picture`.
"""

import os
from typing import Any

import numpy as np

from imgseg.compression.palette.encoder import CompressedFile, StillEncoder, report_damage
from imgseg.compression.palette.files import SourceFile, compress_file, compress_in_place
from imgseg.compression.palette.options import COLORS, PaletteOptions
from imgseg.compression.palette.quantise import Palette
from imgseg.compression.palette.rate_control import encode_still
from imgseg.core.animation import Animation
from imgseg.core.image import Image, ImageLike
from imgseg.io.decoding import ReadOptions
from imgseg.io.files import read_bytes
from imgseg.io.formats import PALETTE_IMAGE_FORMATS
from imgseg.io.read import as_animation, as_image, read_stored
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import OptionError, check_choice
from imgseg.runtime.options import byte_count


class _Default(str):
    """The type of `format`'s default, which can thus be told from an explicit "png".

    An animation keeps its own format by default. None would be the usual way to say so, but the
    released signature has "png".
    """


_PNG_OR_ITS_OWN = _Default("png")


def compress(
    image: ImageLike,
    k: int = COLORS,
    *,
    dither: float | None = None,
    loss: float | None = None,
    effort: int | None = None,
    max_bytes: int | str | None = None,
    min_psnr: float | None = None,
    palette: Any = None,
    format: str = _PNG_OR_ITS_OWN,
    keep_metadata: bool = False,
    dither_pattern: str = "diffusion",
    quality: float | None = None,
) -> bytes:
    """Shrink a picture or an animation by giving it a palette.

    Parameters
    ----------
    image : Image, Pillow image, array, path or bytes
        Grey or RGB, with or without alpha. For a path or bytes, the result is the same as that of
        the command: a mask keeps its stored numbers, a `.9.png` keeps its frame, and a PNG that
        cannot be made smaller is returned unchanged. An animated file or Pillow image gives an
        animation, unless the Pillow image has been moved to a later frame.
    k : int
        The largest number of colours, from 2 to 256. More gives a truer picture and a larger file.
        A still picture with at most `k` colours keeps its exact pixels.
    dither : float, optional
        From 0 to 1. More hides banding and costs bytes. By default it suits the picture, and flat
        art gets none.
    loss : float, optional
        From 0 to 100, by default 30. More gives up detail for a smaller file. At 0, each pixel
        gets its nearest colour, after dithering.
    effort : int, optional
        From 1 to 10, by default 4, or 3 past 8 megapixels. More takes longer and saves a few
        percent.
    max_bytes : int or str, optional
        Find the best picture that fits this size, such as 4096 or "200KB". Under this and the
        other limits, a `dither` or `loss` that is given stays fixed.
    min_psnr : float, optional
        Find the smallest file that reaches this many dB, measured over mid-grey.
    palette : Palette or array, optional
        Use these colours, as n×3 or n×4 sRGB from 0 to 255. Each keeps its row number as its index.
    format : {"png", "gif", "webp"}
        WebP is lossless, so it shows the same picture as PNG. If no format is given, an
        animation keeps its own.
    keep_metadata : bool
        Copy the file's text, EXIF and XMP, which may tell where a photo was taken.
    dither_pattern : {"diffusion", "ordered"}
        "ordered" is Bayer's regular 8×8 grid, in which a pixel depends only on its own colour
        and position. It cannot be combined with `loss`.
    quality : float, optional
        Find the smallest file whose SSIMULACRA2 is at least this, from 0 to 100. At 70 the changes
        are slight, and at 90 hard to find. An animation is scored by its worst frame.

    Returns
    -------
    bytes
        The whole file.

    Raises
    ------
    OutputError
        If `quality`, `max_bytes` or `min_psnr` cannot be met. It gives the best that was reachable.

    Examples
    --------
    >>> noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    >>> file = compress(noise, max_bytes=2000)
    >>> file[1:4], len(file) <= 2000
    (b'PNG', True)
    """
    check_choice("format", format, PALETTE_IMAGE_FORMATS)
    options = PaletteOptions(
        k=k,
        dither=dither,
        loss=loss,
        effort=effort,
        max_bytes=byte_count(max_bytes),
        min_psnr=min_psnr,
        quality=quality,
        palette=None if palette is None else _as_colours(palette),
        keep_metadata=keep_metadata,
        dither_pattern=dither_pattern,
    )
    data = read_bytes(image) if isinstance(image, str | bytes | os.PathLike) else None
    if keep_metadata and data is None:
        raise OptionError("`keep_metadata` copies from a file; give `image` as its path or bytes")
    picture: Image | Animation | None = as_animation(image if data is None else data)
    if picture is None:
        picture = as_image(image if data is None else read_stored(data, ReadOptions(), image))
    name = os.fspath(image) if isinstance(image, str | os.PathLike) else ""
    file_format = None if format is _PNG_OR_ITS_OWN else format
    return compress_picture(picture, options, file_format, data=data, name=name).data


def compress_picture(
    picture: Image | Animation,
    options: PaletteOptions,
    file_format: str | None,
    *,
    data: bytes | None = None,
    name: str = "",
    whole: bool = True,
    in_place: bool = False,
) -> CompressedFile:
    """Compress a decoded still image or animation, and report any damage to it.

    Without a `file_format`, a still becomes a PNG and an animation keeps its own format. `data`
    and `name` are the bytes and the name of the file that the picture came from, if any, and
    `whole` is false if the picture is one chosen frame of it. With `in_place`, the result is
    safe to write over that file.
    """
    if isinstance(picture, Animation):
        # The import is here so that compressing a still image does not load the animation encoder.
        from imgseg.compression.animation import files

        if in_place and data is not None:
            result = files.compress_animation_in_place(picture, data, options)
        else:
            file_format = file_format or picture.file_format
            result = files.compress_animation(picture, data, options, file_format)
    elif data is None:
        result = encode_still(StillEncoder(picture, options, file_format or "png"), options)
    else:
        source = SourceFile(name, data, picture, whole)
        if in_place:
            result = compress_in_place(source, options)
        else:
            result = compress_file(source, options, file_format or "png")
    return report_damage(result, data if in_place else None)


def _as_colours(palette: Any) -> Array:
    colours = np.asarray(palette.colors if isinstance(palette, Palette) else palette)
    shaped = colours.ndim == 2 and colours.shape[1] in (3, 4) and 1 <= len(colours) <= COLORS
    if not (shaped and colours.dtype.kind in "ui" and 0 <= colours.min() <= colours.max() <= 255):
        raise OptionError(
            "`palette` must be 1 to 256 rows of RGB or RGBA, as whole numbers from 0 to 255"
        )
    return colours.astype(np.uint8)
