"""Trains the U-Net that predicts whether each pixel is inside an object, and how deep."""

from collections.abc import Iterator
from itertools import cycle, pairwise, product

import numpy as np
import PIL.Image
from numpy.random import Generator
from scipy import ndimage, special

from imgseg.nn.training import TrainingBatch, binary_cross_entropy, learning_rate, train_steps
from imgseg.nn.weights import Layer, pack_layers, pretrained_weights, unpack_layers
from imgseg.runtime.arrays import Array
from imgseg.segmentation.objects.preprocessing import MAX_PLANES
from scripts.data import pngs
from scripts.training.objects.augmentation import Source, draw_batch, prepare
from scripts.training.objects.clutter import add_clutter, add_mottle
from scripts.training.objects.nuclei import KINDS, nuclei
from scripts.training.objects.scenes import draw_fluorescence, draw_objects
from scripts.training.run import TrainingRun

_WIDTHS = (4 * MAX_PLANES, 12, 12, 24, 24, 48, 48, 48, 48, 24, 12, 12, 8)
# The depth map separates objects and gives their confidence, so it weighs more than the mask.
_TARGET_WEIGHTS = np.array([1, 3], np.float32).reshape(2, 1, 1)
# How often a view is drawn from each kind of picture.
_SHARES = {
    "fluorescent": 0.17,
    "cluttered fluorescent": 0.14,
    "brightfield": 0.18,
    "cluttered brightfield": 0.04,
    "drawn": 0.26,
    "drawn fluorescence": 0.05,
    "mottled": 0.13,
    "empty": 0.03,
}
# The kinds of batch, which take turns: the views' side, their number, and whether they are far.
_NEAR = (96, 8, False)
_BATCHES = [_NEAR] * 5 + [(64, 12, True)] + [_NEAR] * 5 + [(32, 24, True)]
_CONSISTENCY = 10  # How much the other copy of a view counts as a target, against the truth.
_WARM_UP_STEPS = 100
_REPORT_EVERY = 250


def train_objects(run: TrainingRun) -> None:
    """Train the network of `objects`, which takes about a minute of one core for 1,000 steps."""
    sources = gather_sources(run.scenes, run.photos)
    random = np.random.default_rng(run.seed)
    if run.fine_tune:
        shipped = {name: array.copy() for name, array in pretrained_weights("objects").items()}
        layers = unpack_layers(shipped, "unet")
    else:
        layers = [_random_layer(random, *widths) for widths in pairwise(_WIDTHS)]
    rates = (run.rate * learning_rate(step, run.steps, _WARM_UP_STEPS) for step in range(run.steps))
    schedule = zip(_batches(random, sources), rates, strict=False)
    losses = []
    for loss in train_steps(layers, schedule, _loss):
        losses.append(loss)
        if len(losses) % _REPORT_EVERY == 0:
            print(f"step {len(losses)}: loss {np.mean(losses[-_REPORT_EVERY:]):.4f}", flush=True)
    weights = pack_layers(layers, "unet")
    run.save("objects", {name: array.astype(np.float16) for name, array in weights.items()}, {})


def _loss(logits: Array, targets: Array, weights: Array) -> tuple[float, Array]:
    """Binary cross-entropy, with two additions that make counts more reliable.

    False objects away from true ones have up to twice the weight, because such a mistake covers few
    pixels but changes the count. And the gradient pulls the predictions for the two noisy copies of
    a view together, which is stability training (Zheng et al., 2016). The trainer's chunks hold an
    even number of crops, so they never separate two copies.
    """
    near_object = ndimage.maximum_filter(targets[:, :1], (1, 1, 7, 7)) > 0
    belief = special.expit(logits[:, :1]) * ~near_object
    value, gradient = binary_cross_entropy(logits, targets, weights * (1 + belief))
    other_copy = special.expit(logits[np.arange(len(logits)) ^ 1])
    return value, gradient + _CONSISTENCY * binary_cross_entropy(logits, other_copy, weights)[1]


def _random_layer(random: Generator, inputs: int, outputs: int) -> Layer:
    weights = random.normal(0, (9 * inputs) ** -0.5, (outputs, inputs, 3, 3))
    return Layer(weights.astype(np.float32), np.zeros(outputs, np.float32))


def _batches(random: Generator, sources: dict[str, list[Source]]) -> Iterator[TrainingBatch]:
    """Draw batches without end."""
    everything = [source for kind in _SHARES for source in sources[kind]]
    shares = np.concatenate(
        [share * _sampling_weights(sources[kind]) for kind, share in _SHARES.items()]
    )
    for side, count, far in cycle(_BATCHES):
        chosen = random.choice(len(everything), count, p=shares / shares.sum())
        batch = draw_batch(random, [everything[at] for at in chosen], side, far)
        yield batch._replace(weights=batch.weights * _TARGET_WEIGHTS)


def gather_sources(scenes: int, limit: int | None) -> dict[str, list[Source]]:
    """Prepare the training pictures of each kind, with at most `limit` micrographs of each."""
    random = np.random.default_rng(0)

    def cluttered(pair: tuple[Array, Array], chance: float) -> Source:
        pixels, labels = pair
        return prepare(add_clutter(random, *pair) if random.random() < chance else pixels, labels)

    photos = [np.asarray(PIL.Image.open(path).convert("L")) for path in pngs("kodak")]
    micrographs = {kind: nuclei(kind, "train")[:limit] for kind in KINDS}
    sources = {}
    for kind, pairs in micrographs.items():
        sources[kind] = [prepare(*pair) for pair in pairs]
        sources[f"cluttered {kind}"] = [cluttered(pair, 1) for pair in pairs * 3]
    sources["drawn"] = [cluttered(draw_objects(seed, photos), 0.2) for seed in range(scenes)]
    glowing = map(draw_fluorescence, range(scenes, scenes + max(scenes // 2, 1)))
    sources["drawn fluorescence"] = [cluttered(pair, 0.65) for pair in glowing]
    seeds = range(2 * scenes, 2 * scenes + max(scenes // 6, 1))
    empty = [draw_objects(seed, photos, empty=True) for seed in seeds]
    empty += _empty_corners(micrographs["fluorescent"])
    sources["empty"] = [cluttered(pair, 0.35) for pair in empty]
    sources["mottled"] = _mottled_sources(scenes, micrographs["fluorescent"])
    return sources


def _mottled_sources(scenes: int, micrographs: list[tuple[Array, Array]]) -> list[Source]:
    """Prepare fields with few objects and much mottle, which is most easily taken for objects."""
    random = np.random.default_rng(1)
    seeds = range(3 * scenes, 3 * scenes + max(scenes // 3, 1))
    pairs = [draw_fluorescence(seed, mitotic=True) for seed in seeds]
    pairs += [pair for pair in micrographs if np.mean(pair[1] > 0) < 0.08]
    return [prepare(add_mottle(random, *pair), pair[1]) for pair in pairs]


def _empty_corners(pairs: list[tuple[Array, Array]]) -> Iterator[tuple[Array, Array]]:
    """Yield the micrographs' corners that hold no object, as empty fields with a real camera's
    noise.
    """
    ends = (slice(112), slice(-112, None))
    for (pixels, labels), rows, columns in product(pairs, ends, ends):
        if not labels[rows, columns].any():
            yield pixels[rows, columns], labels[rows, columns]


def _sampling_weights(sources: list[Source]) -> Array:
    """Return each picture's probability of being drawn, which rises with its objects and size."""
    counts = np.array([len(source.diameters) + 5 for source in sources])
    weights = counts**0.4 * np.array([source.labels.size for source in sources]) ** 0.35
    return weights / weights.sum()
