import numpy as np
import pytest

from imgseg.compression.qtd.linear_predictor import MARGIN, PlaneLayout, _PredictorFit, _solve

LAYOUT = PlaneLayout(37, 45)


@pytest.fixture
def fit(random):
    shape = 3, LAYOUT.height + 2 * MARGIN, LAYOUT.stride
    values = random.integers(0, 4000, shape, np.int32)
    return _PredictorFit(values, np.zeros_like(values), 1, random.random(LAYOUT) < 0.9)


def terms_at(fit, y, x):
    """Return the taps and the target of these pixels, one in each column."""
    at = fit.plane.start + y * LAYOUT.stride + x
    ours, base = fit.plane.values[at[..., np.newaxis, np.newaxis] + fit.tap_terms([1])].T
    return (ours - base).T.astype(float), at


def test_normal_equations_against_numpy(fit, random):
    fit.plane.classes[:] = random.integers(0, 3, fit.plane.classes.shape)
    y, x = np.nonzero(fit.plane.present[1:])
    terms, at = terms_at(fit, y + 1, x)
    residuals, up = fit.plane.residuals / 16, LAYOUT.stride
    near = np.mean([residuals[at - back] for back in (1, up - 1, up, up + 1)], axis=0)
    scaled = terms / (0.3 + (near + residuals[at]) / 2)[:, np.newaxis]
    classes = fit.plane.classes[(y + 1) // 8, x // 8]
    wanted = [scaled[classes == each].T @ scaled[classes == each] for each in range(3)]
    products = fit.tap_products([1], 3, 10**6)
    assert np.allclose(products, wanted)
    ridge = products[:, :-1, :-1] + 15 * np.eye(len(terms.T) - 1)
    assert np.allclose(_solve(products), np.linalg.solve(ridge, products[:, :-1, -1:])[..., 0])


def test_residuals_are_those_of_each_blocks_class(fit, random):
    taps = random.normal(0, 0.1, (3, len(LAYOUT.taps([1]))))
    fit.classify([1], taps)
    y, x = np.nonzero(fit.plane.present)
    terms, at = terms_at(fit, y, x)
    errors = np.abs(terms[:, :-1] @ taps.T - terms[:, -1:])
    chosen = errors[np.arange(len(y)), fit.plane.classes[y // 8, x // 8]]
    assert np.allclose(fit.plane.residuals[at], 16 * chosen, atol=1.5)
    totals = np.zeros((*fit.plane.classes.shape, 3))
    np.add.at(totals, (y // 8, x // 8), errors)
    assert (fit.plane.totals <= 1.05 * totals.min(axis=2)).all()


def test_large_weights_are_scaled_to_fit_sixteen_bits(random):
    terms = random.normal(size=(500, 6)) * 1000
    terms[:, -1] = terms[:, :-1] @ [40, 30, -90, 5, 1]
    [weights] = _solve((terms.T @ terms)[np.newaxis])
    assert np.abs(weights.cumsum()).max() == pytest.approx(3.45)
