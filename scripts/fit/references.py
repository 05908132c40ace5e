"""Stores what torch gives for one input, so that tests can hold our own forward passes to it."""

from pathlib import Path

import numpy as np
import torch

from imgseg.io.read import read_image
from imgseg.nn.store import MODEL
from imgseg.runtime.arrays import Array
from imgseg.segmentation.merging.model import load_model
from imgseg.segmentation.merging.opponent import mix_opponent
from scripts.fit.network import twin_of

_ROOT = Path(__file__).parents[2]
_REFERENCES = _ROOT / "tests" / "clustering" / "torch_outputs.npz"


@torch.no_grad()
def write_references() -> None:
    pixels = read_image(_ROOT / "images" / "astronaut.png").pixels[20:300:4, 100:436:4]
    rgb = pixels.transpose(2, 0, 1) / np.float32(255)
    colours = torch.from_numpy(mix_opponent(rgb[:, :48, :80] - np.float32(0.5)))
    planes = twin_of(load_model().network)(colours[None])[0].numpy()
    np.savez_compressed(_REFERENCES, pixels=pixels, planes=planes, tokens=_tokens(rgb))


def _tokens(rgb: Array) -> Array:
    """Every eighth value of the tokens after blocks 6 and 12, by the reference implementation."""
    from transformers import Dinov2Model

    model = Dinov2Model.from_pretrained(MODEL, use_kernels=False).eval()
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    output = model(((torch.from_numpy(rgb) - mean) / deviation)[None], output_hidden_states=True)
    tokens = torch.cat([model.layernorm(output.hidden_states[6]), output.last_hidden_state])
    return tokens[:, 1:, ::8].numpy()
