"""Composes pictures whose alpha is known, by pasting objects on studio backdrops and on photos."""

import io
from collections.abc import Sequence

import numpy as np
import PIL.Image
import PIL.ImageDraw
from numpy.random import Generator
from scipy import ndimage

from imgseg.runtime.arrays import Array
from imgseg.segmentation.cutout.hints import bounding_box

_SIDE = 400  # Objects are drawn on a square canvas with this side.


def grown_box(mask: Array, margins: Array | float) -> tuple[int, int, int, int]:
    """Return a mask's bounding box, grown by shares of its size and clipped to the picture."""
    box = np.array(bounding_box(mask))
    size = box[2:] - box[:2]
    grown = np.rint(box + np.append(-size, size) * margins).clip(0, mask.shape[::-1] * 2)
    return tuple(map(int, grown))


def lifted(photo: Array, mask: Array) -> PIL.Image.Image:
    """Cut a region out of a photo as RGBA, without the rim in which its background shows."""
    alpha = (4 * ndimage.gaussian_filter(mask.astype(np.float32), 1.2) - 2.3).clip(0, 1)
    return PIL.Image.fromarray(np.dstack([photo, np.uint8(255 * alpha)])).crop(bounding_box(mask))


def drawn_product(random: Generator, photos: Sequence[Array]) -> PIL.Image.Image:
    """Draw an imaginary product as RGBA: a shaded body with parts, legs, handles and labels."""
    thing = PIL.Image.new("RGBA", (_SIDE, _SIDE))
    body = _shape(random, np.full(2, _SIDE / 2), random.uniform(0.14, 0.36, 2) * _SIDE)
    places, surface = np.argwhere(np.asarray(body))[:, ::-1], _surface(random, photos)
    for _ in range(random.integers(6)):
        centre = _SIDE / 2 + (random.choice(places) - _SIDE / 2) * 1.25
        size = random.uniform(0.04, 0.2, 2) * _SIDE
        draw = random.choice([_shape, _shape, _handle, _leg])
        own = surface if random.random() < 0.35 else _surface(random, photos)
        thing.paste(own, mask=draw(random, centre, size))
    thing.paste(surface, mask=body)
    for _ in range(random.integers(4)):
        label = _shape(random, random.choice(places), random.uniform(0.02, 0.2, 2) * _SIDE)
        thing.paste(_surface(random, photos), mask=PIL.Image.composite(label, body, body))
    return thing.crop(thing.getbbox())


def drawn_bust(random: Generator, photos: Sequence[Array]) -> PIL.Image.Image:
    """Draw a person from the chest up, as RGBA. The clothes reach the bottom of the canvas."""
    bust = PIL.Image.new("RGBA", (_SIDE, _SIDE))
    head = random.uniform(0.11, 0.22) * _SIDE * np.array([1, random.uniform(1.1, 1.35)])
    centre = np.array([random.normal(0.5, 0.03) * _SIDE, 1.3 * head[1]])
    chin = centre + head * (0, 1)
    skin = np.float32([235, 185, 160]) * random.uniform(0.35, 1.05) + random.normal(0, 7, 3)
    hair = np.float32([150, 115, 80]) * random.uniform(0.1, 1.4) + random.normal(0, 7, 3)
    torso = np.array([head[0] * random.uniform(1.5, 2.6), _SIDE - chin[1]])
    body = _oval((random.normal(0.5, 0.03) * _SIDE, _SIDE), torso, random.uniform(2, 4.5))
    bust.paste(_surface(random, photos), mask=body)
    for _ in range(random.integers(5)):  # Collars, sleeves and badges.
        place = chin + torso * random.uniform((-1, 0), (1, 1))
        patch = _shape(random, place, random.uniform(0.03, 0.22, 2) * _SIDE)
        bust.paste(_surface(random, photos), mask=PIL.Image.composite(patch, body, body))
    length = random.choice([0, 0, random.uniform(0.2, 0.8)])  # The hair's extra length.
    locks = _oval(centre + head * (0, length - 0.2), head * (1.15, 1.05 + length))
    bust.paste(_shaded(random, hair, 24), mask=locks)
    bust.paste(_shaded(random, skin * 0.85, 5), mask=_oval(chin, head * 0.5))
    bust.paste(_shaded(random, skin, 6), mask=_oval(centre + head * (0, 0.15), head * 0.88))
    for feature in ((-0.38, 0), (0.38, 0), (0, 0.6)):  # The eyes and the mouth.
        mask = _oval(centre + head * feature, head * random.uniform((0.12, 0.04), (0.25, 0.1)))
        bust.paste(_shaded(random, skin * random.uniform(0.2, 0.7), 5), mask=mask)
    return bust.crop(bust.getbbox())


def wall_and_table(random: Generator, photos: Sequence[Array]) -> Array:
    """Draw an RGB background whose lower part is a table of another colour or texture."""
    picture = _backdrop(random, (_SIDE, _SIDE))
    y, x = np.ogrid[:_SIDE, :_SIDE]
    table = y > _SIDE * random.uniform(0.4, 0.85) + random.choice([0, random.normal(0, 0.1)]) * x
    picture[table] = np.asarray(_surface(random, photos))[table]
    return np.uint8(picture.clip(0, 255))


def compose(
    random: Generator,
    things: Sequence[PIL.Image.Image],
    photo: Array | None,
    size: tuple[int, int],
    extent: float,
) -> tuple[Array, Array]:
    """Paste objects side by side on a photo or a studio backdrop, and return the RGB and alpha.

    They span about the share `extent` of the width or the height, and may cast a shadow.
    """
    layer, slot = PIL.Image.new("RGBA", size), size[0] // len(things)
    for index, thing in enumerate(things):
        scale = extent * min(slot / thing.width, size[1] / thing.height)
        wanted = [max(round(side * scale), 2) for side in thing.size]
        room = np.subtract((slot, size[1]), wanted)
        left, top = (room * random.uniform(0.25, 0.75, 2)).astype(int)
        layer.paste(thing.resize(wanted, PIL.Image.Resampling.BICUBIC), (index * slot + left, top))
    colours, alpha = np.split(np.asarray(layer, np.float32), [3], axis=2)
    alpha /= 255
    behind = _backdrop(random, size) if photo is None else _view(random, photo, size)
    if random.random() < 0.6:
        behind = behind * _shadow(random, alpha[..., 0])[..., np.newaxis]
    mixed = alpha * colours + (1 - alpha) * np.minimum(behind, 255)
    mixed += random.uniform(0, 2.5) * random.standard_normal(alpha.shape, np.float32)
    file = io.BytesIO()
    picture = PIL.Image.fromarray(np.uint8(mixed.round().clip(0, 255)))
    picture.save(file, "jpeg", quality=int(random.integers(80, 98)))
    return np.asarray(PIL.Image.open(file)), alpha[..., 0]


def _shape(random: Generator, centre: Array, size: Array) -> PIL.Image.Image:
    """Draw the mask of a shape between a rectangle and an ellipse, sometimes with lobes."""
    angles = np.linspace(0, 2 * np.pi, 120)
    power = random.choice([2, 2, 3, 6, 30])
    radii = (np.abs(np.cos(angles)) ** power + np.abs(np.sin(angles)) ** power) ** (-1 / power)
    for lobes in range(2, 7) if random.random() < 0.5 else ():
        radii *= 1 + random.uniform(0, 0.4 / lobes) * np.cos(lobes * angles + random.uniform(0, 7))
    points = radii * (size[0] * np.cos(angles) + 1j * size[1] * np.sin(angles))
    points = points * np.exp(1j * random.choice([0, random.uniform(0, 7)])) + complex(*centre)
    mask = PIL.Image.new("L", (_SIDE, _SIDE))
    PIL.ImageDraw.Draw(mask).polygon(list(zip(points.real, points.imag, strict=True)), 255)
    return mask


def _oval(centre: Sequence[float] | Array, size: Array, power: float = 2) -> PIL.Image.Image:
    """Draw the mask of an upright ellipse. A higher `power` makes it squarer."""
    y, x = np.ogrid[:_SIDE, :_SIDE]
    across, down = np.abs(x - centre[0]) / size[0], np.abs(y - centre[1]) / size[1]
    return PIL.Image.fromarray(np.uint8(255) * (across**power + down**power < 1))


def _handle(random: Generator, centre: Array, size: Array) -> PIL.Image.Image:
    mask, width = PIL.Image.new("L", (_SIDE, _SIDE)), int(random.integers(5, 20))
    corners = [*(centre - size - width), *(centre + size + width)]
    PIL.ImageDraw.Draw(mask).ellipse(corners, outline=255, width=width)
    return mask


def _leg(random: Generator, centre: Array, size: Array) -> PIL.Image.Image:
    mask, middle = PIL.Image.new("L", (_SIDE, _SIDE)), np.full(2, _SIDE / 2)
    end = centre + (centre - middle) / np.hypot(*(centre - middle + 0.01)) * size.sum()
    PIL.ImageDraw.Draw(mask).line([*middle, *end], 255, int(random.integers(4, 22)))
    return mask


def _surface(random: Generator, photos: Sequence[Array]) -> PIL.Image.Image:
    """Return a texture that fills the canvas: part of a photo, or an unevenly lit colour."""
    size = (_SIDE // 2, _SIDE // 2)
    if random.random() < 0.35:
        colours = _view(random, photos[random.integers(len(photos))], size)
    else:
        colours = _colour(random) * _light(random, size, random.uniform(0.03, 0.25), 5)
    return PIL.Image.fromarray(np.uint8(colours.clip(0, 255))).resize((_SIDE, _SIDE))


def _shaded(random: Generator, colour: Array, knots: int) -> PIL.Image.Image:
    colours = colour * _light(random, (_SIDE, _SIDE), random.uniform(0.05, 0.2), knots)
    return PIL.Image.fromarray(np.uint8(colours.clip(0, 255)))


def _colour(random: Generator) -> Array:
    grey = random.choice(
        [random.uniform(10, 60), random.uniform(60, 200), random.uniform(200, 250)]
    )
    return np.float32(grey + random.choice([4, 25, 70]) * random.standard_normal(3)).clip(5, 255)


def _light(random: Generator, size: tuple[int, int], strength: float, knots: int) -> Array:
    """Return uneven lighting, as H×W×1 smooth gains around 1."""
    gains = PIL.Image.fromarray(np.float32(random.normal(1, strength, (knots, knots))))
    return np.asarray(gains.resize(size, PIL.Image.Resampling.BICUBIC))[..., np.newaxis]


def _backdrop(random: Generator, size: tuple[int, int]) -> Array:
    """Draw white or coloured paper that is unevenly lit, sometimes with a table's edge."""
    colour = np.full(3, random.uniform(225, 270)) if random.random() < 0.5 else _colour(random)
    paper = np.float32(colour) * _light(random, size, random.uniform(0, 0.07), 3)
    if random.random() < 0.25:
        paper[int(size[1] * random.uniform(0.4, 0.8)) :] *= random.normal(0.85, 0.05, 3)
    return paper


def _view(random: Generator, photo: Array, size: tuple[int, int]) -> Array:
    """Return a random part of a photo at this size, sometimes out of focus."""
    room = np.array(photo.shape[1::-1])
    part = np.multiply(size, min(room / size) * random.uniform(0.5, 0.99))
    corner = (room - part) * random.random(2)
    view = PIL.Image.fromarray(photo).resize(size, box=(*corner, *(corner + part)))
    if random.random() < 0.25:
        view = view.reduce(int(random.integers(3, 9))).resize(size)
    return np.asarray(view, np.float32)


def _shadow(random: Generator, alpha: Array) -> Array:
    """Return H×W gains that darken the background with a drop shadow or one on the floor."""
    side, floor = max(alpha.shape), bounding_box(alpha > 0)[3]
    if random.random() < 0.5:
        cast = ndimage.shift(alpha, random.uniform([0, -0.03], 0.03) * side, order=0)
    else:
        squash, lean = random.uniform(3, 9), random.uniform(-2, 2)
        offset = (floor * (1 - squash) - 0.015 * side * squash, -lean * floor)
        cast = ndimage.affine_transform(alpha, [[squash, 0], [lean, 1]], offset, order=0)
    width = int(random.uniform(0.015, 0.07) * side)
    blurred = ndimage.uniform_filter(ndimage.uniform_filter(cast, width), width)
    return 1 - np.float32(random.uniform(0.15, 0.6)) * blurred
