"""Computes the U-Net's losses and gradients with torch, as the oracle of `imgseg.nn.training`."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from imgseg.nn.training import TrainingBatch
from imgseg.nn.weights import Layer, pack_layers, write_weights
from scripts.training.unet import UNet

_WIDTHS = (8, 4, 4, 8, 8, 4, 4, 4, 4, 8, 4, 4, 12)  # A narrow network keeps the stored file small.


def torch_loss(network: UNet, batch: TrainingBatch, name: str) -> Tensor:
    """Return the weighted mean of the "binary" or the "softmax" cross-entropy."""
    inputs, targets, weights = map(torch.from_numpy, batch)
    logits = network(inputs)
    if name == "binary":
        losses = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    else:
        losses = -targets * logits.log_softmax(dim=1)
    return (weights * losses).sum() / weights.sum()


def write_gradients(path: Path) -> None:
    """Store a random network and batch, with each loss and its gradients."""
    random = np.random.default_rng(0)
    layers = [
        Layer(
            random.standard_normal((after, before, 3, 3), np.float32) / (4.5 * before) ** 0.5,
            random.random(after, np.float32) / 10,
        )
        for before, after in pairwise(_WIDTHS)
    ]
    classes = random.integers(3, size=(2, 1, 32, 48))
    batch = TrainingBatch(
        random.integers(-8, 9, (2, 2, 32, 48)).astype(np.float32) / 4,
        (classes == np.arange(3)[:, np.newaxis, np.newaxis]).astype(np.float32),
        random.integers(3, size=classes.shape).astype(np.float32),
    )
    arrays = pack_layers(layers, "unet") | batch._asdict()
    for name in ("binary", "softmax"):
        network = UNet.from_layers(layers)
        loss = torch_loss(network, batch, name)
        loss.backward()
        gradients = [each.grad.numpy().ravel() for each in network.convolutions.parameters()]
        arrays |= {f"{name}.loss": loss.detach().numpy(), name: np.concatenate(gradients)}
    write_weights(path, arrays)
