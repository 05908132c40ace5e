"""Trains the U-Net that predicts whether each pixel is inside an object, and how deep."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import PIL.Image
import torch
from torch.nn import functional

from imgseg.nn.weights import pack_layers, pretrained_weights, unpack_layers
from imgseg.runtime.arrays import Array
from imgseg.segmentation.objects.preprocessing import MAX_PLANES
from scripts.data import pngs
from scripts.training.objects.augmentation import Source, draw_batch, prepare
from scripts.training.objects.nuclei import KINDS, nuclei
from scripts.training.objects.scenes import draw_objects
from scripts.training.optimiser import Recipe, minimise
from scripts.training.references import write_unet_reference
from scripts.training.run import TrainingRun
from scripts.training.unet import UNet

_WIDTHS = (4 * MAX_PLANES, 12, 12, 24, 24, 48, 48, 48, 48, 24, 12, 12, 8)
_RECIPE = Recipe(adam_rate=0.003, muon_rate=0.012, weight_decay=0.02, max_gradient_norm=1)
# The depth map separates objects and gives their confidence, so it weighs more than the mask.
_TARGET_WEIGHTS = torch.tensor([1.0, 3.0]).view(2, 1, 1)
# How often a view is drawn from each kind of picture.
_SHARES = {"fluorescent": 0.27, "brightfield": 0.26, "drawn": 0.43, "empty": 0.04}
# The kinds of batch, which take turns: the views' side, their number, and whether they are far.
_NEAR = (96, 8, False)
_BATCHES = [_NEAR] * 5 + [(64, 12, True)] + [_NEAR] * 5 + [(32, 24, True)]


def train_objects(run: TrainingRun) -> None:
    """Train the network of `objects`, which takes about half an hour on one core."""
    sources = gather_sources(run.scenes, run.photos)
    random = np.random.default_rng(run.seed)
    everything = [source for kind in _SHARES for source in sources[kind]]
    shares = np.concatenate(
        [share * _sampling_weights(sources[kind]) for kind, share in _SHARES.items()]
    )
    if run.fine_tune:
        network = UNet.from_layers(unpack_layers(pretrained_weights("objects"), "unet"))
    else:
        network = UNet(_WIDTHS)

    def loss_at(step: int) -> torch.Tensor:
        side, count, far = _BATCHES[step % len(_BATCHES)]
        chosen = random.choice(len(everything), count, p=shares / shares.sum())
        batch = draw_batch(random, [everything[at] for at in chosen], side, far)
        planes, targets, weights = map(torch.from_numpy, batch)
        logits = network(planes)
        return functional.binary_cross_entropy_with_logits(
            logits, targets, weights * _TARGET_WEIGHTS
        )

    hidden = [convolution.weight for convolution in network.convolutions[1:-1]]
    parameters = list(network.parameters())
    minimise("U-Net", loss_at, run.steps, _RECIPE.times(run.rate), parameters, hidden)
    weights = pack_layers(network.half().to_layers(), "unet")
    run.save("objects", weights, {})
    write_unet_reference("objects", weights, run.output)


def gather_sources(scenes: int, limit: int | None) -> dict[str, list[Source]]:
    """Prepare the training pictures of each kind, with at most `limit` micrographs of each."""
    photos = [np.asarray(PIL.Image.open(path).convert("L")) for path in pngs("kodak")]
    sources = {kind: [prepare(*pair) for pair in nuclei(kind, "train")[:limit]] for kind in KINDS}
    sources["drawn"] = [prepare(*draw_objects(seed, photos)) for seed in range(scenes)]
    empty = range(scenes, scenes + max(scenes // 8, 1))
    sources["empty"] = [prepare(*draw_objects(seed, photos, empty=True)) for seed in empty]
    sources["empty"] += [
        prepare(*pair) for pair in _empty_corners(nuclei("fluorescent", "train")[:limit])
    ]
    return sources


def _empty_corners(pairs: list[tuple[Array, Array]]) -> Iterator[tuple[Array, Array]]:
    """Yield the micrographs' corners that hold no object, as empty fields with a real camera's
    noise.
    """
    ends = (slice(112), slice(-112, None))
    for (pixels, labels), rows, columns in product(pairs, ends, ends):
        if not labels[rows, columns].any():
            yield pixels[rows, columns], labels[rows, columns]


def _sampling_weights(sources: list[Source]) -> Array:
    """Return each picture's probability of being drawn, which is higher if it has more objects."""
    weights = np.array([len(source.diameters) + 5 for source in sources]) ** 0.4
    return weights / weights.sum()
