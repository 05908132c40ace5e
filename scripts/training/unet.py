"""The U-Net of `imgseg.nn.unet` in torch, for training and for reference outputs."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from imgseg.nn.unet import SCALES
from imgseg.nn.weights import Layer


class UNet(nn.Module):
    """A U-Net for inputs whose sides are multiples of 16.

    `widths` lists the channels before the first convolution and after each one. With eleven
    convolutions, the output has half the input's size, as in `merge`. A twelfth is a sub-pixel
    convolution that restores the full size, as in `objects`.
    """

    def __init__(self, widths: Sequence[int], batch_norm: bool = False) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(
            nn.Conv2d(inputs, outputs, 3, padding=1) for inputs, outputs in pairwise(widths)
        )
        self.norms = nn.ModuleList(
            nn.BatchNorm2d(width, momentum=0.02) if batch_norm else nn.Identity()
            for width in widths[1:]
        )
        for convolution in self.convolutions:
            nn.init.kaiming_normal_(convolution.weight, a=1)
            nn.init.zeros_(convolution.bias)
        self.to(memory_format=torch.channels_last)

    @classmethod
    @torch.no_grad()
    def from_layers(cls, layers: Sequence[Layer]) -> "UNet":
        """Make the network that has these weights."""
        network = cls([layers[0].weights.shape[1], *(len(layer.biases) for layer in layers)])
        for convolution, layer in zip(network.convolutions, layers, strict=True):
            convolution.weight.copy_(torch.from_numpy(layer.weights))
            convolution.bias.copy_(torch.from_numpy(layer.biases))
        return network

    def forward(self, inputs: Tensor) -> Tensor:
        remaining = list(zip(self.convolutions, self.norms, strict=True))

        def next_layer(features: Tensor) -> Tensor:
            convolution, norm = remaining.pop(0)
            features = norm(convolution(features))
            return features.relu_() if remaining else features

        features = functional.pixel_unshuffle(inputs, 2)
        features = features.contiguous(memory_format=torch.channels_last)
        skips = []
        for scale in range(SCALES):
            features = functional.max_pool2d(features, 2) if scale else features
            features = next_layer(next_layer(features))
            skips.append(features)
        for skip in skips[-2::-1]:
            features = next_layer(skip + functional.interpolate(features, scale_factor=2))
        return functional.pixel_shuffle(next_layer(features), 2) if remaining else features

    @torch.no_grad()
    def to_layers(self) -> list[Layer]:
        """Return the weights for imgseg's own kernels, with any batch normalisation folded in."""
        layers = []
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            weights, biases = convolution.weight, convolution.bias
            if isinstance(norm, nn.BatchNorm2d):
                gain = norm.weight / (norm.running_var + norm.eps).sqrt()
                weights = weights * gain[:, None, None, None]
                biases = norm.bias + gain * (biases - norm.running_mean)
            layers.append(Layer(weights.detach().numpy().copy(), biases.detach().numpy().copy()))
        return layers
