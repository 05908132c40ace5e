"""Limits on size and quality, and the measure that steers the search."""

import io
from itertools import product

import numpy as np
import PIL.Image
import PIL.ImageDraw
import pytest
from skimage.metrics import peak_signal_noise_ratio as psnr
from ssimulacra2 import compute_ssimulacra2

from imgseg import OptionError, OutputError, compress, encode_qtd, read_image
from imgseg.features.histogram import distinct_colours
from imgseg.metrics.ssimulacra2 import ssimulacra2, xyb_pyramid
from tests.helpers import rgba


def save_bmp(pixels):
    file = io.BytesIO()
    PIL.Image.fromarray(pixels).save(file, "bmp")
    return file.getvalue()


def score(original, data):
    tables = (distinct_colours(pixels) for pixels in (original, rgba(data)[..., :3]))
    return ssimulacra2(*(xyb_pyramid(colours, index) for colours, _, index in tables))


@pytest.fixture(scope="module")
def face(astronaut):
    return astronaut[30:190, 140:300]


def grid_of(pixels):
    """Size, score and PSNR at each setting."""
    settings = product((256, 64, 16), (20, 50, 90), (0, 0.6))
    files = [compress(pixels, k, loss=loss, dither=dither) for k, loss, dither in settings]
    return np.array([(len(f), score(pixels, f), psnr(pixels, rgba(f)[..., :3])) for f in files]).T


@pytest.fixture(scope="module")
def grid(face):
    return grid_of(face)


@pytest.mark.parametrize("k", [8, 256])
def test_the_score_is_ssimulacra2(k, astronaut):
    pixels = astronaut[:256, :272]
    data = compress(pixels, k)
    expected = compute_ssimulacra2(io.BytesIO(save_bmp(pixels)), io.BytesIO(data))
    assert score(pixels, data) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("side", [8, 16, 40, 64, 128])
def test_a_small_picture_never_scores_more_than_in_the_package(side, astronaut):
    pixels = np.array(PIL.Image.fromarray(astronaut).resize((side, side)))
    data = compress(pixels, 8)
    expected = compute_ssimulacra2(io.BytesIO(save_bmp(pixels)), io.BytesIO(data))
    assert score(pixels, data) < expected + 0.1
    if side <= 16:  # Here the package has dropped all the large weights.
        assert score(pixels, data) < expected - 5


def test_a_budget_gets_as_much_as_a_grid_and_more_as_it_grows(astronaut):
    face = astronaut[:232, 110:342]  # This is large enough for every scale of the score.
    sizes, scores, _ = grid_of(face)
    found = []
    for budget in (5000, 8000, 12_000, 18_000):
        data = compress(face, max_bytes=budget)
        found.append(score(face, data))
        assert 0.93 * budget < len(data) <= budget
        assert found[-1] > scores[sizes <= budget].max() - 1
    assert found == sorted(found)


def test_a_tiny_budget_gives_up_dither_before_colours(astronaut):
    data = compress(astronaut, max_bytes=8000)
    assert len(np.unique(PIL.Image.open(io.BytesIO(data)))) >= 8


@pytest.mark.parametrize("least", [26, 31, 36])
def test_a_least_psnr_takes_no_more_bytes_than_a_grid(least, face, grid):
    sizes, _, psnrs = grid
    data = compress(face, min_psnr=least)
    assert least <= psnr(face, rgba(data)[..., :3]) < least + 0.5
    assert len(data) <= sizes[psnrs >= least].min()


@pytest.mark.parametrize("least", [42, 46])
def test_a_least_psnr_gives_up_a_smooth_picture_s_colours_before_detail(least, images):
    mug = read_image(images / "products" / "mug.jpg").pixels[::3, ::3]
    settings = product((256, 128, 64, 32), (20, 40, 60))
    files = [compress(mug, k, loss=loss, dither=0) for k, loss in settings]
    fewest = min(len(file) for file in files if psnr(mug, rgba(file)[..., :3]) >= least)
    assert len(compress(mug, min_psnr=least)) <= 1.03 * fewest


@pytest.mark.parametrize("least", [30, 50, 70, 80])
def test_a_quality_takes_no_more_bytes_than_a_grid(least, face, grid):
    sizes, scores, _ = grid
    data = compress(face, quality=least)
    assert least <= score(face, data) < least + 2
    assert len(data) <= 1.05 * sizes[scores >= least].min()


@pytest.mark.parametrize("options", [{"format": "gif"}, {"format": "webp"}, {"loss": 0}])
def test_a_quality_is_met_with_what_is_left_to_vary(options, face):
    assert 60 <= score(face, compress(face, quality=60, **options)) < 63


@pytest.mark.parametrize("colour", [0, 255])
def test_a_quality_holds_over_black_and_over_white(colour, face):
    shadow = np.dstack([np.full_like(face, colour), face[..., 1]])
    scores = []
    for level in (0, 255):
        original, shown = (
            np.rint(each[..., :3] * (each[..., 3:] / 255) + level * (1 - each[..., 3:] / 255))
            for each in (shadow, rgba(compress(shadow, quality=70)))
        )
        scores.append(score(original.astype(np.uint8), save_bmp(shown.astype(np.uint8))))
    assert 70 <= min(scores) < 73


def test_limits_combine(face):
    data = compress(face, quality=60)
    assert compress(face, quality=60, max_bytes=len(data)) == data
    with pytest.raises(OutputError, match=f"{len(data):,} bytes; .* or lower `quality`"):
        compress(face, quality=60, max_bytes=len(data) - 1)
    for quality, least in ((30, 35), (75, 25)):
        both = compress(face, quality=quality, min_psnr=least)
        assert score(face, both) >= quality
        assert psnr(face, rgba(both)[..., :3]) >= least


@pytest.mark.parametrize("quality", [-1, 101, float("nan")])
def test_a_quality_is_from_0_to_100(quality, photo):
    with pytest.raises(OptionError, match="quality must be a number from 0 to 100"):
        compress(photo, quality=quality)


def test_a_textured_photo_gives_up_colours_before_it_smears(data):
    pixels = read_image(data / "kodak" / "kodim06.png").pixels
    rival, found = compress(pixels, 16, loss=90, dither=0.6), compress(pixels, max_bytes=35_000)
    assert len(rival) <= 35_000
    assert score(pixels, found) > score(pixels, rival)


def test_a_chart_gives_up_colours_before_its_lines():
    random, large = np.random.default_rng(0), PIL.Image.new("RGB", (640, 480), "white")
    draw = PIL.ImageDraw.Draw(large)
    for at in range(18, 640, 80):
        draw.line([at, 0, at, 480], "darkgrey", 4)
        draw.line([0, at, 640, at], "darkgrey", 4)
    for colour in ("crimson", "green", "royalblue", "darkorange"):
        heights = 240 + 30 * random.normal(size=21).cumsum()
        draw.line(list(zip(range(0, 641, 32), heights, strict=True)), colour, 5)
    chart = np.array(large.reduce(4))
    rival = compress(chart, 3, dither=0)
    found = compress(chart, max_bytes=int(1.05 * len(rival)))
    assert score(chart, found) > score(chart, rival) - 3


def test_a_page_with_photos_gets_as_much_as_a_grid(astronaut, images):
    cat = read_image(images / "cat.png").pixels
    page = np.full((1200, 300, 3), 250, np.uint8)
    page[60:260, 20:280], page[520:700, 20:280] = astronaut[20:220, 120:380], cat[60:240, 100:360]
    settings = product((4, 8, 16, 32, 64, 128), (40, 70, 100))
    files = [compress(page, k, loss=loss, dither=0) for k, loss in settings]
    budgets = 8000, 12_000, 16_000
    grid = [(len(file), score(page, file)) for file in files if len(file) <= max(budgets)]
    for budget in budgets:
        best = max(quality for size, quality in grid if size <= budget)
        assert score(page, compress(page, max_bytes=budget)) > best - 1


@pytest.mark.parametrize(
    "fixed",
    [
        {"loss": 0},
        {"dither": 0},
        {"loss": 20, "dither": 1},
        {"dither_pattern": "ordered"},
        {"format": "gif"},
        {"format": "webp"},
        {"palette": np.arange(0, 256, 8).repeat(3).reshape(-1, 3)},
    ],
)
def test_a_budget_is_met_with_what_is_left_to_vary(fixed, face):
    assert 0.75 * 6000 < len(compress(face, max_bytes=6000, **fixed)) <= 6000


def test_given_settings_stay_fixed(face):
    data = compress(face, loss=0, dither=0, max_bytes=7000)
    k = len(PIL.Image.open(io.BytesIO(data)).getpalette()) // 3
    assert data == compress(face, k, loss=0, dither=0)


@pytest.mark.parametrize("k", [3, 12])
def test_a_search_never_takes_more_colours_than_allowed(k, face):
    page = np.pad(face[::2, ::2], [(60, 60), (60, 60), (0, 0)])
    for share in (0.5, 0.8, 2):
        data = compress(page, k, max_bytes=int(share * len(compress(page, k))))
        assert len(np.unique(PIL.Image.open(io.BytesIO(data)))) <= k


def test_an_exact_picture_that_fits_stays_exact(photo):
    pixels = photo // 64 * 85
    assert np.array_equal(rgba(compress(pixels, max_bytes=10**6))[..., :3], pixels)
    assert np.array_equal(rgba(compress(pixels, min_psnr=99))[..., :3], pixels)
    assert np.array_equal(rgba(compress(pixels, quality=100))[..., :3], pixels)


def test_the_best_reachable_is_reachable(photo):
    with pytest.raises(OutputError, match=r"smallest reachable is \d+ bytes") as caught:
        compress(photo, max_bytes=50)
    smallest = int(str(caught.value).split()[4])
    assert len(compress(photo, max_bytes=smallest)) <= smallest
    with pytest.raises(OutputError, match=r"best reachable is \d+\.\d+ dB") as caught:
        compress(photo, min_psnr=70)
    best = float(str(caught.value).split()[4]) - 0.01
    assert psnr(photo, rgba(compress(photo, min_psnr=best))[..., :3]) >= best
    with pytest.raises(OutputError, match=r"score of \d+\.\d; lower `quality`") as caught:
        compress(photo, quality=100)
    best = float(str(caught.value).split()[7][:-1])
    assert score(photo, compress(photo, quality=best)) >= best


@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (300, 1), (7, 9, 4)])
def test_limits_on_odd_pictures(shape, random):
    pixels = random.integers(0, 256, shape, np.uint8)
    assert len(compress(pixels, max_bytes=200)) <= 200
    assert len(compress(pixels, min_psnr=20)) <= len(compress(pixels))
    assert len(compress(pixels, quality=0)) <= len(compress(pixels, quality=80))


@pytest.mark.parametrize("function", [compress, encode_qtd])
def test_a_size_may_be_spelt_as_the_flag_takes_it(function, photo):
    assert function(photo, max_bytes="2.5KB") == function(photo, max_bytes=2500)
    assert function(photo, max_bytes="2.5KB") != function(photo)
    with pytest.raises(OptionError, match="`max_bytes` must be a size"):
        function(photo, max_bytes="small")
