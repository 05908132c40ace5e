"""No shape of histogram ruins a picture, and the safety net notices if something else does."""

from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont
import pytest
from scipy.cluster.vq import kmeans2, vq
from scipy.ndimage import gaussian_filter

import imgseg
from imgseg import compress
from imgseg.compression.animation import frame_encoders
from imgseg.compression.palette import encoder
from imgseg.compression.palette.damage import DamageCheck
from imgseg.compression.palette.quantise import quantise
from tests.helpers import rgba, save

SIDE = 64
BLUE, GOLD = (20, 50, 110), (205, 155, 45)


def logo(ground=(0, 0, 0, 0), colours=(BLUE, GOLD), resample=PIL.Image.LANCZOS):
    """Thin rings, which are mostly edge, and a small spot of the second colour."""
    picture = PIL.Image.new("RGBA", (8 * SIDE, 8 * SIDE), ground)
    pen = PIL.ImageDraw.Draw(picture)
    for inset in (0, 75, 150):
        pen.ellipse((50 + inset, 100 + inset, 460 - inset, 510 - inset), None, colours[0], 48)
    pen.ellipse((200, 5, 310, 85), colours[1])
    return np.array(picture.resize((SIDE, SIDE), resample))


def with_patch(random, ground, patch, side=16):
    alpha = np.full((SIDE, SIDE), ground)
    y, x = random.integers(0, SIDE - side, 2)
    alpha[y : y + side, x : x + side] = patch
    return alpha


def cut_out(random):
    radius = np.hypot(*(np.indices((SIDE, SIDE)) - SIDE / 2))
    noise = gaussian_filter(random.normal(size=radius.shape), 2)
    return np.clip(28 - radius, 0, 3) / 3 * np.clip(250 + 4 * noise / noise.std(), 241, 255)


ALPHAS = {
    "nearly opaque": lambda random: with_patch(random, 254, 255),
    "less opaque": lambda random: with_patch(random, random.integers(200, 250), 255),
    "noisy": lambda random: random.integers(241, 256, (SIDE, SIDE)),
    "cut-out": cut_out,
    "nearly transparent": lambda random: with_patch(random, random.integers(1, 15), 0),
    "faint around a subject": lambda random: with_patch(random, random.integers(1, 15), 255),
    "one opaque pixel": lambda random: with_patch(random, random.integers(20, 200), 255, 1),
    "a rare alpha": lambda random: with_patch(random, 255, random.integers(1, 200), 8),
    "ramp": lambda random: np.tile(np.linspace(0, 255, SIDE), (SIDE, 1)),
}


def picture_of(kind, random, astronaut):
    if kind == "logo":
        return logo(colours=[tuple(each) for each in random.integers(0, 256, (2, 3)).tolist()])
    y, x = random.integers(0, 512 - 4 * SIDE, 2)
    colours = astronaut[y : y + 4 * SIDE : 4, x : x + 4 * SIDE : 4].copy()
    if kind == "a rare colour":
        colours[with_patch(random, False, True, 6)] = random.permutation([0, 255, 40])
        return np.dstack([colours, with_patch(random, 254, 255)]).astype(np.uint8)
    return np.dstack([colours, ALPHAS[kind](random)]).astype(np.uint8)


def on_black_and_white(pixels):
    opacity = pixels[..., 3:] / 255
    return np.dstack([pixels[..., :3] * opacity + ground * (1 - opacity) for ground in (0, 255)])


def patch_means(values, side=8):
    return values.reshape(SIDE // side, side, SIDE // side, side, -1).mean(axis=(1, 3))


def patch_errors(wanted, shown):
    return np.sqrt(patch_means(np.square(shown - wanted)).mean(axis=2))


def by_plain_k_means(wanted, k):
    points = wanted.reshape(-1, 6)
    centres, _ = kmeans2(points, k, minit="points", seed=0)
    return centres[vq(points, centres)[0]].reshape(wanted.shape)


@pytest.mark.filterwarnings("ignore:One of the clusters is empty")
@pytest.mark.parametrize("k", [8, 32, 256])
@pytest.mark.parametrize("kind", [*ALPHAS, "a rare colour", "logo"])
def test_no_patch_is_far_worse_than_with_plain_k_means(kind, k, astronaut, caplog):
    for seed in range(3):
        pixels = picture_of(kind, np.random.default_rng(seed), astronaut)
        wanted = on_black_and_white(pixels)
        plain = patch_errors(wanted, by_plain_k_means(wanted, k))
        # The two palettes favour different colours, so a patch may be as bad as a typical one.
        limits = 2.5 * np.maximum(plain, np.sqrt(np.square(plain).mean())) + 6
        for options in ({"loss": 0, "dither": 0}, {}):
            result = rgba(compress(pixels, k, **options))
            assert (patch_errors(wanted, on_black_and_white(result)) / limits).max() < 1
            ends = np.isin(pixels[..., 3], (0, 255))
            assert np.array_equal(result[ends, 3], pixels[ends, 3])
    assert "check the result" not in caplog.text


@pytest.fixture
def nearly_opaque(astronaut):
    alpha = np.full((SIDE, SIDE, 1), 254, np.uint8)
    alpha[16:32, 24:40] = 255
    return np.dstack([astronaut[:256:4, 100:356:4], alpha])


def test_nearly_opaque_is_as_good_as_opaque_and_meets_the_same_limit(nearly_opaque):
    def psnr(pixels, **options):
        error = rgba(compress(pixels, **options))[..., :3] - pixels[..., :3].astype(float)
        return 10 * np.log10(255**2 / np.square(error).mean())

    opaque = nearly_opaque[..., :3]
    assert psnr(nearly_opaque) > psnr(opaque) - 0.5
    limit = psnr(opaque, loss=0, dither=0) - 0.5
    assert psnr(nearly_opaque, min_psnr=limit) > limit - 0.2


def test_dither_puts_no_specks_where_opaque_and_translucent_pixels_mix(astronaut, random):
    colours = astronaut[:256:2, 100:356:2]
    pixels = np.dstack([colours, random.integers(241, 256, colours.shape[:2], np.uint8)])
    assert np.abs(rgba(compress(pixels)) - pixels.astype(int)).max() < 80


@pytest.mark.parametrize("resample", [PIL.Image.LANCZOS, PIL.Image.BOX])
@pytest.mark.parametrize("ground", [(0, 0, 0, 0), (255, 255, 255, 255)])
def test_a_logo_keeps_its_flat_colours_exactly(ground, resample):
    pixels = logo(ground, resample=resample)
    flat = {ground, (*BLUE, 255), (*GOLD, 255)}
    for k in (3, 4, 8):
        assert flat <= set(map(tuple, rgba(compress(pixels, k)).reshape(-1, 4).tolist()))
    visible = {colour[:3] for colour in flat if colour[3]}
    for k in (len(visible), 8):
        assert set(map(tuple, imgseg.palette(pixels, k).colors.tolist())) == visible


@pytest.mark.parametrize("size", [120, 400])
def test_lettering_that_rings_after_scaling_keeps_its_colours(size):
    picture, font = PIL.Image.new("RGBA", (6 * size, 2 * size)), PIL.ImageFont.load_default(size)
    flat = [[20, 90, 200], [200, 30, 40]]
    for place, colour in enumerate(flat):
        PIL.ImageDraw.Draw(picture).text((3 * size * place, 0), "Logo", tuple(colour), font)
    picture = picture.resize((size * 3 // 2, size // 2), PIL.Image.LANCZOS)
    listed = sorted(imgseg.palette(picture).colors.tolist())
    used = np.unique(rgba(compress(picture, 3)).reshape(-1, 4), axis=0)[1:, :3]
    # Pillow scales premultiplied colours, which rounds those of a thin stroke by a level.
    assert np.abs(np.array([listed, used]) - flat).max() <= 1


def test_a_gradient_between_flat_colours_is_not_taken_for_an_edge():
    ramp = np.linspace(BLUE, GOLD, 60)[np.arange(-70, 130).clip(0, 59)]
    assert len(imgseg.palette(np.tile(ramp, (20, 1, 1)).astype(np.uint8), 6).colors) == 6


@pytest.mark.parametrize("channels", [3, 4])
def test_the_worst_block_is_that_of_a_direct_sum(channels, random):
    original, result = random.integers(0, 256, (2, 61, 59, 4), np.uint8)
    if channels == 3:
        original[..., 3] = result[..., 3] = 255
    errors = on_black_and_white(result) - on_black_and_white(original)
    means = np.abs(patch_means(np.pad(errors, ((0, 3), (0, 5), (0, 0))), 4)).max(axis=2)
    check = DamageCheck(256, 0)
    check.compare(original[..., :channels], result[..., :channels])
    assert check.worst == pytest.approx(means.max())
    check.allowed = 0
    y, x = np.unravel_index(means.argmax(), means.shape)
    assert f"x={4 * x}, y={4 * y} " in check.damage


@pytest.fixture
def one_opaque_entry(monkeypatch):
    """A faulty quantiser, whose only opaque entry is grey. Opaque pixels become a grey blob."""

    def faulty_quantise(histogram, k):
        entries = quantise(histogram, k - 1)
        entries[:, 3] = entries[:, 3].clip(0, 254)
        return np.vstack([entries, np.array([[128, 128, 128, 255]], np.uint8)])

    for module in (encoder, frame_encoders):
        monkeypatch.setattr(module, "quantise", faulty_quantise)


@pytest.mark.usefixtures("one_opaque_entry")
@pytest.mark.parametrize("limit", [(), ("--max-bytes", "1MB")])
@pytest.mark.parametrize("frames", [1, 2])
def test_a_ruined_result_never_replaces_its_original(frames, limit, nearly_opaque, cli, caplog):
    later = [PIL.Image.fromarray(nearly_opaque[::-1])] * (frames - 1)
    save("a.png", nearly_opaque, save_all=bool(later), append_images=later, duration=100)
    original = Path("a.png").read_bytes()
    compress(original)
    assert "check the result, since" in caplog.text
    run = cli("compress", "a.png", "--in-place", *limit)
    assert "the original is kept, since in the result the colours near x=" in run.err
    assert Path("a.png").read_bytes() == original
    assert "check the result, since" in cli("compress", "a.png", "-o", "b.png", *limit).err
    assert Path("b.png").stat().st_size < len(original)


@pytest.mark.parametrize(
    "options",
    [
        {"k": 2},
        {"k": 4, "dither_pattern": "ordered"},
        {"loss": 100},
        {"loss": 100, "format": "gif"},
        {"max_bytes": 700},
        {"min_psnr": 15},
        {"palette": [[255, 0, 0], [0, 0, 255]]},
    ],
)
def test_error_that_the_options_ask_for_is_not_damage(options, photo, caplog):
    compress(photo, **options)
    assert "check the result" not in caplog.text
