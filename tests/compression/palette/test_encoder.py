import io
import shutil
import subprocess

import numpy as np
import PIL.Image
import png
import pytest
from scipy.ndimage import gaussian_filter, uniform_filter
from scipy.spatial.distance import cdist
from skimage.metrics import peak_signal_noise_ratio as psnr

import imgseg
from imgseg import Image, OptionError, compress
from imgseg.compression.palette.mapping import refit
from imgseg.compression.palette.perception import perceptual
from imgseg.runtime.threads import thread_limit
from tests.helpers import by_pypng, rgba, swapped_profile


def colours_in(pixels):
    return np.unique(pixels.reshape(-1, pixels.shape[2]), axis=0)


def disc(colour, side=64):
    alpha = np.clip(24 - np.hypot(*(np.indices((side, side)) - side / 2)), 0, 6) * (255 / 6)
    return np.dstack([np.multiply.outer(alpha > 0, colour), alpha]).astype(np.uint8)


@pytest.mark.parametrize(("k", "depth"), [(2, 1), (4, 2), (5, 4), (16, 4), (17, 8), (256, 8)])
def test_a_valid_png_of_the_smallest_depth(k, depth, photo, tmp_path):
    data = compress(photo, k)
    assert png.Reader(bytes=data).read()[3]["bitdepth"] == depth
    assert np.array_equal(by_pypng(data), rgba(data)[..., :3])
    assert 0.9 * k <= len(colours_in(rgba(data))) <= k
    plain = np.asarray(PIL.Image.fromarray(photo).quantize(k).convert("RGB"))
    assert psnr(photo, rgba(data)[..., :3]) > psnr(photo, plain) - 2.5
    assert np.array_equal(rgba(compress(imgseg.read_image(data), k)), rgba(data))


def test_pngcheck_accepts_every_kind_of_output(photo, tmp_path):
    if not shutil.which("pngcheck"):
        pytest.skip("pngcheck is not installed")
    tagged = PIL.Image.fromarray(photo)
    tagged.info.update(icc_profile=swapped_profile(), dpi=(300, 300))
    sources = [photo[..., 0], disc((9, 99, 199)), tagged, photo[:1, :1]]
    for at, (source, k) in enumerate((source, k) for source in sources for k in (2, 4, 16, 256)):
        (tmp_path / f"{at}.png").write_bytes(compress(source, k))
    for highest in (9, 999, 99_999):
        imgseg.write_labels(tmp_path / f"labels{highest}.png", [[0, highest]])
    assert subprocess.run(["pngcheck", "-q", *tmp_path.iterdir()]).returncode == 0


@pytest.mark.parametrize("file_format", ["png", "gif", "webp"])
def test_few_colours_stay_unchanged(file_format, photo):
    pixels = np.dstack([photo // 64 * 85, np.full(photo.shape[:2], 255, np.uint8)])
    pixels[:9] = 0
    assert np.array_equal(rgba(compress(pixels, 65, format=file_format)), pixels)


def test_a_grey_photo_is_exact_and_filtered(astronaut):
    grey = np.tile(astronaut[..., 1], (2, 1))
    data, unfiltered = compress(grey), io.BytesIO()
    PIL.Image.fromarray(grey).convert("P").save(unfiltered, "png")
    assert np.array_equal(rgba(data)[..., 0], grey)
    assert len(data) < 0.85 * unfiltered.tell()


def test_no_loss_and_no_dither_is_the_nearest_colour(photo):
    result = rgba(compress(photo, 32, loss=0, dither=0))[..., :3].reshape(-1, 3)
    wanted, got = perceptual(photo.reshape(-1, 3)).T, perceptual(result).T
    least = cdist(wanted, np.unique(got, axis=0)).min(axis=1)
    assert np.linalg.norm(wanted - got, axis=1) == pytest.approx(least, abs=1e-3)


def test_without_loss_the_dither_is_floyd_and_steinbergs():
    grey = np.tile(np.linspace(30, 220, 41), (20, 1)).astype(np.uint8)
    wanted = np.pad(grey.astype(float), ((0, 1), (1, 1)))
    for y, x in np.ndindex(grey.shape):
        level = 255 * (wanted[y, x + 1] > 127.5)
        error, wanted[y, x + 1] = wanted[y, x + 1] - level, level
        wanted[y, x + 2] += error * 7 / 16
        wanted[y + 1, x : x + 3] += error * np.array([3, 5, 1]) / 16
    result = rgba(compress(grey, palette=[[0] * 3, [255] * 3], dither=1, loss=0))[..., 0]
    smooth = [uniform_filter(each.astype(float), 7) for each in (result, wanted[:-1, 1:-1])]
    assert np.abs(smooth[0] - smooth[1]).mean() < 8


@pytest.mark.parametrize("k", [4, 16, 256])
def test_loss_trades_quality_for_bytes(k, astronaut):
    pixels = astronaut[:256, 100:355]
    files = [compress(pixels, k, loss=loss, dither=0) for loss in (1, 30, 100)]
    assert len(files[0]) > 1.05 * len(files[1]) > 1.2 * len(files[2])
    qualities = [psnr(pixels, rgba(data)[..., :3]) for data in files]
    assert qualities[0] > qualities[1] > qualities[2] > qualities[0] - 12


@pytest.mark.parametrize("k", [2, 3, 16])
@pytest.mark.parametrize("colour", [(255, 255, 255), (200, 30, 30)])
def test_soft_edges_keep_their_ends_and_have_no_fringe(k, colour):
    pixels = disc(colour)
    result = rgba(compress(pixels, k))
    for end in (0, 255):
        assert (result[pixels[..., 3] == end, 3] == end).all()
    assert (result[result[..., 3] > 0, :3] == colour).all()


def test_opaque_stays_opaque_in_a_busy_picture(photo):
    pixels = np.dstack([photo[:64, :64], disc((0, 0, 0))[..., 3]])
    for options in ({"k": 2}, {"k": 8, "loss": 100, "dither": 1}, {"k": 256}):
        alpha = rgba(compress(pixels, **options))[..., 3]
        ends = np.isin(pixels[..., 3], (0, 255))
        assert np.array_equal(alpha[ends], pixels[ends, 3])


def test_two_hues_with_every_alpha_use_the_whole_palette():
    pixels = np.zeros((32, 256, 4), np.uint8)
    pixels[:16, :, 0] = pixels[16:, :, 2] = 255
    pixels[..., 3] = np.arange(256)
    data = compress(pixels)
    assert len(colours_in(rgba(data))) == 256
    assert np.abs(rgba(data)[..., 3].astype(int) - pixels[..., 3]).max() <= 4


@pytest.mark.parametrize("side", [128, 900])
def test_a_small_vivid_detail_survives(side):
    pixels = np.zeros((side, side, 3), np.uint8)
    pixels[..., 2] = np.linspace(0, 255, side)
    pixels[50:53, 50:53] = 255, 0, 0
    assert (rgba(compress(pixels, 16))[50:53, 50:53, :3] == (255, 0, 0)).all()


def test_a_ramp_is_dithered_and_flat_white_is_not():
    pixels = np.full((64, 512), 255, np.uint8)
    pixels[:, :256] = np.arange(256)
    result, banded = (rgba(compress(pixels, 16, dither=each))[..., 0] for each in (None, 0))
    assert (result[:, 256:] == 255).all()
    dithered_error, banded_error = (
        np.abs(uniform_filter(a - pixels.astype(float), 5)).mean() for a in (result, banded)
    )
    assert dithered_error < banded_error / 2


def test_a_fixed_palette_is_exact_and_keeps_its_order(random):
    greys = np.array([254, 252, 255, 253]).repeat(3).reshape(4, 3)
    pixels = random.integers(252, 256, (20, 20), np.uint8)
    data = compress(pixels, palette=greys)
    assert np.array_equal(rgba(data)[..., 0], pixels)
    assert PIL.Image.open(io.BytesIO(data)).getpalette() == greys.ravel().tolist()
    assert (rgba(compress(disc((255, 255, 255)), palette=greys))[0, 0, 3]) == 0


def test_colour_tags_and_dpi_stay_and_exif_goes(photo):
    from PIL.PngImagePlugin import PngInfo

    exif, chunks, file = PIL.Image.Exif(), PngInfo(), io.BytesIO()
    exif[271] = "Camera"
    chunks.add(b"gAMA", (55_000).to_bytes(4))
    profile = swapped_profile()
    PIL.Image.fromarray(photo).save(
        file, "png", icc_profile=profile, dpi=(300, 150), exif=exif, pnginfo=chunks
    )
    image = imgseg.read_image(file.getvalue())
    info = PIL.Image.open(io.BytesIO(compress(image))).info
    assert info == {
        "icc_profile": profile,
        "gamma": 0.55,
        "dpi": pytest.approx((300, 150), abs=0.02),
    }
    # Where the profile cannot go along, it is applied.
    assert psnr(photo[..., ::-1], rgba(compress(image, format="gif"))[..., :3]) > 28


def indices_of(data):
    return np.asarray(PIL.Image.open(io.BytesIO(data)))


@pytest.mark.parametrize("file_format", ["png", "gif"])
def test_repeated_and_unused_entries_keep_their_places(file_format):
    colours = [(9, 9, 9), (255, 0, 0), (9, 9, 9), (0, 255, 0), (0, 0, 255)]
    pixels = np.array([[(0, 0, 250), (0, 0, 0), (250, 0, 0)]], np.uint8)
    assert indices_of(compress(pixels, palette=colours, format=file_format)).tolist() == [[4, 0, 1]]


@pytest.mark.parametrize("request_", [{"dither": 1}, {"dither_pattern": "ordered"}])
def test_flat_art_is_dithered_only_on_request(request_):
    art = (np.minimum(disc((0, 0, 0))[..., 3], 50) * 2 + 60).astype(np.uint8)
    art[:9] = 100
    options = {"palette": [[0] * 3, [255] * 3]}
    assert np.array_equal(indices_of(compress(art, **options)), art >= 128)
    assert 0.3 < indices_of(compress(art, **request_, **options))[:9].mean() < 0.5


def test_a_panel_beside_a_photo_is_not_speckled(photo):
    page = np.pad(photo[..., 1], 40, constant_values=200)
    result = indices_of(compress(page, palette=[[0] * 3, [255] * 3]))
    assert result[page == 200].all()
    assert result[40:-40, 40:-40].mean() == pytest.approx(photo[..., 1].mean() / 255, abs=0.03)


def test_ordered_dither_of_two_greys_is_bayers():
    bayer = np.zeros((1, 1))
    for _ in range(3):
        bayer = np.kron([[0, 2], [3, 1]], np.ones_like(bayer)) + 4 * np.tile(bayer, (2, 2))
    grey = np.tile(np.arange(256, dtype=np.uint8).repeat(8), (8, 1))
    data = compress(grey, palette=[[255] * 3, [0] * 3], dither=1, dither_pattern="ordered")
    white = np.tile(bayer, 256) >= 64 - np.rint(grey * (64 / 255))
    assert np.array_equal(indices_of(data) == 0, white)


def test_ordered_dither_keeps_means_alpha_and_distant_pixels():
    pixels = disc((0, 0, 0))
    pixels[..., :3] = 4 * np.arange(64)[:, np.newaxis]
    options = {"palette": imgseg.palette(pixels, 8, alpha=True), "dither_pattern": "ordered"}
    result, banded = (rgba(compress(pixels, dither=each, **options)) for each in (1, 0))
    ends = np.isin(pixels[..., 3], (0, 255))
    assert np.array_equal(result[ends, 3], pixels[ends, 3])
    errors = [
        np.abs(uniform_filter(each - pixels.astype(float), (6, 6, 1))[26:38, 26:38]).mean()
        for each in (result, banded)
    ]
    assert errors[0] < 0.8 * errors[1]
    pixels[30, 30, :3] = 255, 0, 255
    assert (rgba(compress(pixels, dither=1, **options)) != result).any(axis=2).sum() <= 1


def test_transparency_that_costs_a_bit_depth_says_so(caplog):
    compress(disc((255, 255, 255)), palette=np.arange(48).reshape(16, 3) * 5)
    assert "as index 16, so a pixel takes 8 bits and not 4" in caplog.text


def test_small_vivid_patches_survive_in_a_photo(astronaut):
    pixels, vivid = astronaut.copy(), [(0, 220, 0), (0, 60, 255), (255, 0, 255)]
    for place, colour in enumerate(vivid):
        pixels[:6, 20 * place : 20 * place + 6] = colour
    assert np.abs(rgba(compress(pixels, 16))[3, 3:60:20, :3].astype(int) - vivid).max() < 30


@pytest.mark.parametrize(("k", "levels"), [(256, 2), (64, 5)])
def test_a_soft_shadow_beside_a_photo_keeps_its_shape(k, levels, astronaut):
    pixels = np.zeros((260, 260, 4), np.uint8)
    pixels[..., 3] = gaussian_filter(np.pad(np.full((180, 180), 160.0), 40), 14)
    pixels[35:215, 40:220] = np.dstack([astronaut[:180, 130:310], np.full((180, 180), 255)])
    error = rgba(compress(pixels, k))[..., 3] - pixels[..., 3].astype(float)
    assert np.abs(gaussian_filter(error, 2)).max() < levels


def test_a_browsers_dithered_gradient_repeats_its_rows(random):
    ramp = np.linspace((20, 20, 120), (20, 140, 90), 600)
    pixels = np.tile(ramp + random.random((8, 600, 1)), (16, 1, 1)).astype(np.uint8)
    assert len(compress(pixels, 128)) < 0.6 * len(compress(pixels[random.permutation(128)], 128))


def test_a_refit_is_the_least_squares_solution(photo):
    pixels, indices = photo[:76, :92], (photo[:76, :92, 1] // 64).astype(np.uint8)
    start, movable = np.full((4, 3), 128, np.uint8), np.ones(4, bool)
    one_hot = np.eye(4)[indices]
    sums = [each.reshape(19, 4, 23, 4, -1).sum(axis=(1, 3)) for each in (one_hot, pixels)]
    for means in (0, 1):
        left, right = (
            np.vstack([whole.reshape(76 * 92, -1), means * blocks.reshape(19 * 23, -1) / 4])
            for whole, blocks in zip((one_hot, pixels), sums, strict=True)
        )
        found = refit(start, movable, pixels, indices, float(means))
        assert np.abs(found - np.linalg.lstsq(left, right)[0]).max() <= 0.6


def test_one_thread_and_two_agree(astronaut):
    pixels = np.tile(astronaut, (2, 2, 1))[:600]
    with thread_limit(1):
        one = compress(pixels)
    assert compress(pixels) == one


@pytest.mark.parametrize("shape", [(1, 300), (300, 1), (2, 40_000)])
def test_odd_sizes(shape, random):
    pixels = random.integers(0, 256, shape, np.uint8)
    for k in (3, 100):
        assert np.abs(rgba(compress(pixels, k))[..., 0] - pixels.astype(int)).mean() < 300 / k


def test_main_colours_and_their_shares():
    pixels = np.array([[(255, 0, 0, 255)] * 3 + [(0, 0, 255, 255)] + [(9, 9, 9, 0)] * 5], np.uint8)
    colours, shares = imgseg.palette(pixels)
    assert (colours.tolist(), shares.tolist()) == ([[255, 0, 0], [0, 0, 255]], [0.75, 0.25])
    assert imgseg.palette(Image(pixels[..., :3]), 2).shares.sum() == 1


def test_one_palette_for_a_set():
    red, blue = np.full((2, 9, 3), (255, 0, 0), np.uint8), np.full((1, 6, 3), (0, 0, 255), np.uint8)
    for pictures in ([red, blue], (Image(red), PIL.Image.fromarray(blue)), iter([red, blue])):
        colours, shares = imgseg.palette(pictures)
        assert (colours.tolist(), shares.tolist()) == ([[255, 0, 0], [0, 0, 255]], [0.75, 0.25])
    assert len(imgseg.palette([red[..., 0], blue[..., 0]]).colors) == 2
    assert imgseg.palette(red.tolist()).colors.tolist() == [[255, 0, 0]]
    assert imgseg.palette([disc((9, 9, 9)), red], alpha=True).colors[0].tolist() == [0, 0, 0, 0]
    with pytest.raises(imgseg.InputError, match="empty"):
        imgseg.palette([])


@pytest.mark.parametrize(
    "options",
    [
        {"k": 1},
        {"k": 257},
        {"dither": 2},
        {"loss": -1},
        {"effort": 0},
        {"format": "jpg"},
        {"dither_pattern": "noise"},
        {"dither_pattern": "ordered", "loss": 9},
        {"palette": [[300, 0, 0]]},
    ],
)
def test_bad_options(options, photo):
    with pytest.raises(OptionError):
        compress(photo, **options)
