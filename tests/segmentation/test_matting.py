import numpy as np
import pytest

import imgseg
from imgseg.core.metadata import Metadata
from imgseg.segmentation.cutout.matting import matte
from tests.helpers import GEOTAGS, swapped_profile

RED, GREEN = np.array([200, 30, 40]), np.array([20, 230, 60])
DISTANCES = np.hypot(*(np.indices((70, 90)) - np.array([[[33.3]], [[41.6]]])))
ALPHA = ((22 - DISTANCES) / 2.5 + 0.5).clip(0, 1)
MASK = ALPHA > 0.5
PIXELS = np.rint(ALPHA[..., np.newaxis] * (RED - GREEN) + GREEN).astype(np.uint8)


@pytest.mark.parametrize("mask", [MASK, ALPHA > 0.2, ALPHA > 0.8])
def test_alpha_is_recovered_and_no_fringe_is_left(mask):
    result = np.asarray(matte(PIXELS, mask))
    alpha = result[..., 3] / 255
    assert np.abs(alpha - ALPHA).max() < 0.12
    assert np.abs(result[alpha > 0, :3] - RED).max() < 14
    assert not result[DISTANCES > 30].any()


def test_what_is_opaque_is_untouched(photo):
    mask = np.zeros(photo.shape[:2], bool)
    mask[10:60, 20:70] = True
    result = np.asarray(matte(photo, mask))
    opaque = result[..., 3] == 255
    assert opaque[14:56, 24:66].all()
    assert np.array_equal(result[opaque, :3], photo[opaque])


def test_a_hard_edge_stays_hard():
    result = matte(np.where(MASK[..., np.newaxis], RED, GREEN).astype(np.uint8), MASK)
    assert np.array_equal(np.asarray(result)[..., 3], 255 * MASK)


def test_the_soft_edge_obeys_the_hints():
    keep, drop = [(63, 33)], [(20, 33)]
    assert all(0 < np.asarray(matte(PIXELS, MASK))[y, x, 3] < 255 for x, y in keep + drop)
    result = np.asarray(matte(PIXELS, MASK, (0, 12, 90, 70), keep, drop))
    assert result[33, 63].tolist() == [*PIXELS[33, 63], 255]
    assert result[33, 20, 3] == 0
    assert not result[:12, :, 3].any()


@pytest.mark.parametrize(
    ("dtype", "full"), [(np.uint16, 65535), (np.float32, 1), (np.int16, 32767)]
)
def test_the_sample_type_stays(dtype, full):
    result = np.asarray(matte((PIXELS * (full / 255)).astype(dtype), MASK))
    assert result.dtype == dtype
    assert result[..., 3].max() == full
    assert np.abs(result[..., 3] / full - ALPHA).max() < 0.1


def test_grey_becomes_rgba():
    assert np.asarray(matte(PIXELS[..., 0], MASK))[33, 41].tolist() == [200, 200, 200, 255]


def test_a_cut_out_comes_through_unchanged():
    once = np.asarray(matte(PIXELS, MASK))
    visible = once[..., 3] > 0
    twice = np.asarray(matte(once, visible))
    assert np.array_equal(twice[..., 3], once[..., 3])
    assert np.array_equal(twice[visible], once[visible])


def test_missing_values_do_not_spread():
    pixels = PIXELS / 255
    pixels[30:36, 60:70] = np.nan
    result = np.asarray(matte(pixels, MASK))
    assert np.isfinite(result).all()
    assert not result[30:36, 60:70, 3].any()


def test_a_crop_keeps_its_profile_and_its_place_on_the_map():
    tags = tuple((code, 12 if kind == "d" else 3, value) for code, kind, _, value in GEOTAGS[:3])
    image = imgseg.Image(PIXELS, metadata=Metadata(swapped_profile(), geotags=tags))
    whole, part = np.asarray(matte(image, MASK)), matte(image, MASK, crop=True)
    (top, left), (bottom, right) = np.sort(np.argwhere(whole[..., 3]), axis=0)[[0, -1]]
    assert np.array_equal(part, whole[top : bottom + 1, left : right + 1])
    assert part.metadata.transform.apply(0, 0) == image.metadata.transform.apply(left, top)
    assert part.metadata.icc_profile == swapped_profile()


def test_empty_and_unfit_masks():
    assert not np.asarray(matte(PIXELS, 0 * MASK)).any()
    with pytest.raises(imgseg.InputError, match="is empty"):
        matte(PIXELS, 0 * MASK, crop=True)
    with pytest.raises(imgseg.InputError, match="transposed"):
        matte(PIXELS, MASK.T)
