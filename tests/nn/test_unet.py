from pathlib import Path

import numpy as np
import pytest
from scipy.signal import correlate

from imgseg.nn.unet import convolve, run_unet
from imgseg.nn.weights import Layer, pretrained_weights, unpack_layers
from imgseg.segmentation.objects.network import run_network

REFERENCES = Path(__file__).with_name("references")  # What torch computes, stored by training.


@pytest.mark.parametrize("shape", [(1, 1), (5, 7), (70, 90)])
def test_convolution_against_scipy(shape, random):
    planes = random.normal(size=(4, *shape)).astype(np.float32)
    layer = Layer(random.normal(size=(8, 4, 3, 3)).astype("f4"), random.normal(size=8).astype("f4"))
    padded = np.pad(planes, ((0, 0), (1, 1), (1, 1)))
    wanted = [correlate(padded, taps, "valid")[0] + bias for taps, bias in zip(*layer, strict=True)]
    assert convolve(planes, layer) == pytest.approx(np.maximum(wanted, 0), abs=1e-4)


def test_the_merge_network_equals_its_torch_model():
    layers = unpack_layers(pretrained_weights("merge"), "unet")
    with np.load(REFERENCES / "merge.npz") as stored:
        assert run_unet(layers, stored["inputs"]) == pytest.approx(stored["outputs"], abs=1e-3)


def test_the_objects_network_equals_its_torch_model():
    with np.load(REFERENCES / "objects.npz") as stored:
        assert np.ptp(stored["outputs"]) > 5
        assert np.allclose(run_network(stored["inputs"]), stored["outputs"], atol=1e-3)
