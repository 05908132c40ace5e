"""The network in torch, and its fitting."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from imgseg.nn.unet import Layer
from imgseg.segmentation.objects.planes import MOST_PLANES
from scripts.fit_objects.views import Batch

_WIDTHS = (12, 24, 48, 48)
_DEPTH_WEIGHT = 3  # The depth parts objects and vouches for them; `inside` only trims them.
_MUON_RATE, _ADAM_RATE = 0.012, 0.003


class Twin(nn.Module):
    """What `imgseg.segmentation.objects.network` computes, for sides that are multiples of 16."""

    def __init__(self) -> None:
        super().__init__()
        down = [width for width in _WIDTHS for _ in range(2)]
        # On the way up, a layer narrows its sum with a skip to the width of the next skip.
        widths = [4 * MOST_PLANES, *down, *_WIDTHS[-3::-1], _WIDTHS[0], 8]
        self.layers = nn.ModuleList(nn.Conv2d(*pair, 3, padding=1) for pair in pairwise(widths))
        for layer in self.layers:
            nn.init.kaiming_normal_(layer.weight, a=1)
            nn.init.zeros_(layer.bias)

    def forward(self, planes: Tensor) -> Tensor:
        features = functional.pixel_unshuffle(planes, 2)
        features = features.contiguous(memory_format=torch.channels_last)
        layers, skips = iter(self.layers), []
        for _ in _WIDTHS:
            features = functional.max_pool2d(features, 2) if skips else features
            for _ in range(2):
                features = next(layers)(features).relu_()
            skips.append(features)
        for skip in skips[-2::-1]:
            features = next(layers)(skip + functional.interpolate(features, scale_factor=2)).relu_()
        return next(layers)(features)

    def maps(self, planes: Tensor) -> Tensor:
        return functional.pixel_shuffle(self(planes), 2)

    def export(self) -> list[Layer]:
        """The layers in float16, to which the twin's own are rounded too."""
        self.half().float()
        return [
            Layer(*(np.ascontiguousarray(part.detach(), np.float16) for part in layer.parameters()))
            for layer in self.layers
        ]


def fit(next_batch: Callable[[int], Batch], steps: int, seed: int) -> Twin:
    torch.manual_seed(seed)
    twin = Twin().to(memory_format=torch.channels_last)
    hidden = [layer.weight for layer in twin.layers[1:-1]]
    others = [twin.layers[0].weight, twin.layers[-1].weight, *(each.bias for each in twin.layers)]
    adam = torch.optim.Adam(others, _ADAM_RATE, betas=(0.9, 0.99), fused=True)
    momenta = [torch.zeros_like(weight) for weight in hidden]
    losses = []
    for step in range(steps):
        pace = min((step + 1) / 100, 1, 1.25 * (1 - step / steps))
        loss = _loss(twin, next_batch(step))
        twin.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(twin.parameters(), 1, foreach=True)
        adam.param_groups[0]["lr"] = _ADAM_RATE * pace
        adam.step()
        for weight, momentum in zip(hidden, momenta, strict=True):
            _muon_step(weight, momentum, _MUON_RATE * pace)
        losses.append(loss.item())
        if (step + 1) % 500 == 0:
            print(f"step {step + 1}: loss {np.mean(losses[-500:]):.4f}", flush=True)
    return twin


def _loss(twin: Twin, batch: Batch) -> Tensor:
    planes, targets, weights = map(torch.from_numpy, batch)
    weights = weights * torch.tensor([1.0, _DEPTH_WEIGHT]).view(2, 1, 1)
    return functional.binary_cross_entropy_with_logits(twin.maps(planes), targets, weights)


@torch.no_grad()
def _muon_step(weight: Tensor, momentum: Tensor, rate: float) -> None:
    """Step along the momentum with its singular values made near 1 (Muon; Jordan et al., 2024).

    torch's own takes matrices only, and works in bfloat16, which is slow on most CPUs.
    """
    momentum.lerp_(weight.grad, 0.07)
    update = weight.grad.lerp(momentum, 0.93).flatten(1)
    update /= update.norm() + 1e-12
    for _ in range(4):
        gram = update @ update.T
        mixed = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        update = torch.addmm(update, mixed, update, beta=3.4445)
    weight.mul_(1 - 0.02 * rate).sub_(update.view(weight.shape), alpha=rate)
