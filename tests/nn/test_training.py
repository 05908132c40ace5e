from pathlib import Path

import numpy as np
import pytest

from imgseg.nn.training import (
    TrainingBatch,
    binary_cross_entropy,
    loss_and_gradients,
    softmax_cross_entropy,
    train_steps,
)
from imgseg.nn.weights import read_weights, unpack_layers

LOSSES = {"binary": binary_cross_entropy, "softmax": softmax_cross_entropy}


@pytest.fixture
def stored():
    """A narrow network, a batch, and what torch computes for them."""
    return read_weights(Path(__file__).with_name("references") / "gradients.npz")


@pytest.fixture
def layers(stored):
    return unpack_layers(stored, "unet")


@pytest.fixture
def batch(stored):
    return TrainingBatch(*(stored[name] for name in TrainingBatch._fields))


@pytest.mark.parametrize("name", LOSSES)
def test_the_gradients_equal_those_of_torch(stored, layers, batch, name):
    value, gradients = loss_and_gradients(layers, batch, LOSSES[name])
    assert value == pytest.approx(stored[f"{name}.loss"], rel=1e-5)
    wanted = np.split(stored[name], np.cumsum([each.size for each in gradients])[:-1])
    for ours, theirs in zip(gradients, wanted, strict=True):
        assert np.abs(ours.ravel() - theirs).max() < 1e-4 * np.abs(theirs).max()


@pytest.mark.parametrize("loss", LOSSES.values())
def test_the_gradients_equal_finite_differences(layers, batch, loss):
    _, gradients = loss_and_gradients(layers, batch, loss)
    parameters = [array for layer in layers for array in layer]
    for array, gradient in zip(parameters, gradients, strict=True):
        original, slope, values = array.copy(), np.linalg.norm(gradient), []
        for step in (2e-3, -2e-3):
            array[...] = original + step * gradient / slope
            values.append(loss_and_gradients(layers, batch, loss)[0])
        array[...] = original
        assert (values[0] - values[1]) / 4e-3 == pytest.approx(slope, rel=0.05)


def test_unlabelled_pixels_have_no_effect(layers, batch):
    changed = batch._replace(targets=np.where(batch.weights > 0, batch.targets, 1 - batch.targets))
    first, second = (loss_and_gradients(layers, b, binary_cross_entropy) for b in (batch, changed))
    assert all(map(np.array_equal, first[1], second[1]))


def test_steps_lower_the_loss(layers, batch):
    learnable = batch._replace(targets=(batch.inputs[:, [0, 1, 0]] > 0).astype(np.float32))
    losses = list(train_steps(layers, [(learnable, 2.0)] * 80, binary_cross_entropy))
    assert losses[-1] < 0.7 * losses[0]
