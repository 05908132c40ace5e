"""Fits the small convolutional network that gives each pixel its boundary and appearance cues."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from imgseg.nn.unet import Layer
from imgseg.runtime.arrays import Array
from imgseg.segmentation.merging.opponent import mix_opponent
from scripts.fit.pictures import SEED, resized
from scripts.scenes import draw_scene

_ENCODER = ((12, 16, 16), (16, 16, 16), (16, 24, 24), (24, 24, 24))  # Channels at each scale.
_DECODER = ((24, 16), (16, 16), (16, 8))
_SCALES = (0.65, 0.8, 1.0, 1.0, 1.25)
_CROP, _BATCH, _PAIRS = 208, 6, 2048
_SCENES = 60
_MAJOR_SHARE = 0.08  # A boundary is wholly major when both its regions cover this much.


class _Example(NamedTuple):
    rgb: Array
    boundaries: Array  # 2×h×w at half size: all boundaries, then those between large regions.
    truths: Array  # T×h×w at half size.


class _Layer(nn.Module):
    def __init__(self, inputs: int, outputs: int, last: bool = False) -> None:
        super().__init__()
        # Flat, because Muon takes matrices only.
        self.weight = nn.Parameter(torch.randn(outputs, 9 * inputs) / (9 * inputs) ** 0.5)
        self.norm = nn.BatchNorm2d(outputs, momentum=0.02)
        self.last = last

    def kernel(self) -> Tensor:
        return self.weight.view(len(self.weight), 3, 3, -1).permute(0, 3, 1, 2)

    def forward(self, planes: Tensor) -> Tensor:
        planes = self.norm(functional.conv2d(planes, self.kernel(), padding=1))
        return planes if self.last else planes.relu_()

    def folded(self) -> tuple[Array, Array]:
        """Weights and biases with the batch normalisation worked in."""
        gain = self.norm.weight / (self.norm.running_var + self.norm.eps).sqrt()
        bias = self.norm.bias - gain * self.norm.running_mean
        return (self.kernel() * gain[:, None, None, None]).detach().numpy(), bias.detach().numpy()


class _Network(nn.Module):
    """The twin of `imgseg.nn.unet.run_network`."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(nn.Sequential(_Layer(a, b), _Layer(b, c)) for a, b, c in _ENCODER)
        self.up = nn.ModuleList(_Layer(*ends, last=ends == _DECODER[-1]) for ends in _DECODER)
        self.pair_terms = nn.Parameter(torch.tensor([1.0, -1.0]))
        nn.init.constant_(self.up[-1].norm.bias[:2], -2.5)

    def forward(self, colours: Tensor) -> Tensor:
        planes = functional.pixel_unshuffle(colours, 2).contiguous(
            memory_format=torch.channels_last
        )
        skips = []
        for stage in self.down:
            planes = stage(functional.max_pool2d(planes, 2) if skips else planes)
            skips.append(planes)
        for layer, skip in zip(self.up, skips[-2::-1], strict=True):
            planes = layer(functional.interpolate(planes, scale_factor=2) + skip)
        return planes


@torch.no_grad()
def twin_of(layers: list[Layer]) -> nn.Module:
    """The twin with these folded weights, ready to run."""
    network = _Network().eval()
    twins = [module for module in network.modules() if isinstance(module, _Layer)]
    for twin, (weights, biases) in zip(twins, layers, strict=True):
        twin.kernel().copy_(torch.from_numpy(weights))
        twin.norm.bias.copy_(torch.from_numpy(biases))
        twin.norm.running_var -= twin.norm.eps
    return network


def fit_network(photos: list[tuple[Array, Array]], steps: int) -> list[tuple[Array, Array]]:
    """Each layer's weights (out×in×3×3) and biases."""
    torch.manual_seed(SEED)
    torch.set_flush_denormal(True)
    random = np.random.default_rng(SEED)
    examples = [_example(*photo, scale) for photo in photos for scale in _SCALES]
    for seed in range(_SCENES):
        pixels, labels = draw_scene(seed, noise=max(0, random.uniform(-8, 20)))
        examples.append(_example(pixels, labels[np.newaxis], 1))
    network = _Network()
    matrices = [weight for weight in network.parameters() if weight.ndim == 2]
    vectors = [weight for weight in network.parameters() if weight.ndim == 1]
    optimisers = [
        torch.optim.Muon(matrices, lr=0.02, weight_decay=0.05, momentum=0.9),
        torch.optim.Adam(vectors, lr=0.01),
    ]
    schedules = [torch.optim.lr_scheduler.LinearLR(each, 1, 0, steps) for each in optimisers]
    recent = []
    for step in range(1, steps + 1):
        crops = [_crop(examples[at], random) for at in random.integers(len(examples), size=_BATCH)]
        loss = _loss(
            network, *(torch.from_numpy(np.stack(part)) for part in zip(*crops, strict=True))
        )
        network.zero_grad()
        loss.backward()
        for stepper in (*optimisers, *schedules):
            stepper.step()
        recent.append(loss.item())
        if step % 250 == 0:
            print(f"network step {step}: loss {np.mean(recent[-250:]):.4f}", flush=True)
    return [layer.folded() for layer in network.modules() if isinstance(layer, _Layer)]


def _loss(
    network: _Network, colours: Tensor, boundaries: Tensor, pairs: Tensor, parted: Tensor
) -> Tensor:
    """Two planes predict boundaries. The rest lie far apart where people part two pixels."""
    planes = network(colours)
    side = planes.shape[-1]
    appearance = planes[:, 2:].flatten(2)
    first, second = (
        appearance.gather(2, pairs[:, end : end + 1].expand(-1, appearance.shape[1], -1))
        for end in (0, 1)
    )
    gap = torch.hypot((pairs // side).diff(dim=1).float(), (pairs % side).diff(dim=1).float())
    slope, offset = network.pair_terms
    odds = ((first - second).square().sum(1) + 1e-4).sqrt() + slope * (gap[:, 0] / 30 + 0.1).log()
    entropy = functional.binary_cross_entropy_with_logits
    return entropy(planes[:, :2], boundaries) + 0.15 * entropy(odds + offset, parted)


def _example(pixels: Array, truths: Array, scale: float) -> _Example:
    pixels, truths = resized(pixels, truths, scale)
    marks = []
    for truth in truths:
        share = (np.bincount(truth.ravel()) / truth.size)[truth]
        major = np.minimum(1, np.sqrt(share / _MAJOR_SHARE))
        planes = torch.from_numpy(np.stack([truth, -truth.astype(int), -major])).float()
        highest, lowest, smallest = functional.max_pool2d(planes, 4, 2, 1).numpy()
        boundary = highest != -lowest
        marks.append([boundary, boundary * -smallest])
    return _Example(pixels, np.mean(marks, axis=0, dtype=np.float32), truths[:, ::2, ::2].copy())


def _crop(example: _Example, random: np.random.Generator) -> tuple[Array, Array, Array, Array]:
    side = _CROP // 2
    top, left = (random.integers(length - side + 1) for length in example.boundaries.shape[1:])
    rgb = example.rgb[2 * top :, 2 * left :][:_CROP, :_CROP].transpose(2, 0, 1)
    parts = [rgb, *(part[:, top : top + side, left : left + side] for part in example[1:])]
    if random.random() < 0.5:
        parts = [part[..., ::-1] for part in parts]
    if random.random() < 0.4:  # Mostly upright, since skies are up and shadows are down.
        turns = random.integers(1, 4)
        parts = [np.rot90(part, turns, axes=(1, 2)) for part in parts]
    rgb, boundaries, truths = parts
    first = random.integers(side, size=(2, _PAIRS))
    second = (first + random.normal(0, 25, first.shape)).astype(int).clip(0, side - 1)
    parted = (truths[:, *first] != truths[:, *second]).mean(axis=0, dtype=np.float32)
    pairs = np.stack([first[0] * side + first[1], second[0] * side + second[1]])
    return _recoloured(rgb, random), boundaries, pairs, parted


def _recoloured(rgb: Array, random: np.random.Generator) -> Array:
    levels = (np.arange(256) / 255) ** np.exp(random.normal(0, 0.2))
    levels = (levels - 0.5) * random.uniform(0.85, 1.3) + random.normal(0, 0.05)
    colours = mix_opponent(np.ascontiguousarray(levels.astype(np.float32)[rgb]))
    hue = random.normal(0, 0.3) if random.random() < 0.8 else random.uniform(0, 2 * np.pi)
    saturation = np.exp(random.normal(0, 0.25)) * (random.random() > 0.08)
    turn = saturation * np.array([[np.cos(hue), -np.sin(hue)], [np.sin(hue), np.cos(hue)]])
    colours[1:] = np.einsum("oc,chw->ohw", turn.astype(np.float32), colours[1:])
    return colours
