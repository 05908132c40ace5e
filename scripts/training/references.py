"""Stores what torch computes for one fixed input to each network.

The tests compare imgseg's own forward passes with these outputs, so they need no torch. Each file
holds `inputs`, which never change, and `outputs`.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from imgseg.nn.dinov2 import MODEL
from imgseg.nn.weights import Layer, Weights, pretrained_weights, unpack_layers
from imgseg.runtime.arrays import Array
from imgseg.segmentation.objects.network import compress_range
from scripts.training.gradients import write_gradients
from scripts.training.unet import UNet

_REFERENCES = Path(__file__).parents[2] / "tests" / "nn" / "references"


def write_reference(name: str, output: Path | None) -> None:
    """Store the outputs of "merge", "objects" or "dinov2", or a small U-Net's "gradients"."""
    if name == "dinov2":
        _write(name, _run_dinov2, output)
    elif name == "gradients":
        write_gradients(_folder(output) / "gradients.npz")
    else:
        write_unet_reference(name, pretrained_weights(name), output)


def write_unet_reference(model: str, weights: Weights, output: Path | None) -> None:
    """Store the outputs of the U-Net of "merge" or "objects", with these weights."""
    _write(model, partial(_run_unet, model, unpack_layers(weights, "unet")), output)


def _folder(output: Path | None) -> Path:
    folder = output / "references" if output else _REFERENCES
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@torch.no_grad()
def _write(name: str, run: Callable[[Array], Array], output: Path | None) -> None:
    with np.load(_REFERENCES / f"{name}.npz") as stored:
        inputs = stored["inputs"]
    np.savez_compressed(_folder(output) / f"{name}.npz", inputs=inputs, outputs=run(inputs))


def _run_unet(model: str, layers: list[Layer], inputs: Array) -> Array:
    planes = compress_range(inputs) if model == "objects" else inputs
    return UNet.from_layers(layers)(torch.from_numpy(planes)[None])[0].numpy()


def _run_dinov2(pixels: Array) -> Array:
    """Return every eighth value of the tokens after blocks 6 and 12, as transformers gives them."""
    from transformers import Dinov2Model

    model = Dinov2Model.from_pretrained(MODEL, use_kernels=False).eval()
    rgb = torch.from_numpy(pixels.transpose(2, 0, 1) / np.float32(255))
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    output = model(((rgb - mean) / deviation)[None], output_hidden_states=True)
    tokens = torch.cat([model.layernorm(output.hidden_states[6]), output.last_hidden_state])
    return tokens[:, 1:, ::8].numpy()
