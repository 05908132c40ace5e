from pathlib import Path

import numpy as np
import pytest

from imgseg.nn.unet import run_unet
from imgseg.nn.weights import pretrained_weights, unpack_layers
from imgseg.segmentation.objects.network import run_network

REFERENCES = Path(__file__).with_name("references")  # What torch computes, stored by training.


def test_the_merge_network_equals_its_torch_model():
    layers = unpack_layers(pretrained_weights("merge"), "unet")
    with np.load(REFERENCES / "merge.npz") as stored:
        assert run_unet(layers, stored["inputs"]) == pytest.approx(stored["outputs"], abs=1e-3)


def test_the_objects_network_equals_its_torch_model():
    with np.load(REFERENCES / "objects.npz") as stored:
        assert np.ptp(stored["outputs"]) > 5
        assert np.allclose(run_network(stored["inputs"]), stored["outputs"], atol=1e-3)
