"""How well models from `train` do on the lab's test pictures, and how fast they train and apply.

The peer is the method of interactive pixel classifiers: a random forest on multiscale features.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import PIL.Image
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import RandomForestClassifier

import imgseg
from imgseg.nn.training import TrainingBatch, binary_cross_entropy, train_steps
from imgseg.nn.weights import Layer, pretrained_weights, unpack_layers
from imgseg.runtime.arrays import Array
from scripts.benchmark.measuring import IMGSEG, Figure, race, run
from scripts.data import data_folder

Labeller = Callable[[imgseg.Image], Array]

_FOREST_PIXELS = 30_000  # The forest is fitted on at most this many pixels of each picture.


def measure_scribbles() -> Iterator[Figure]:
    return measure_classes("scribbles", 0.71)


def measure_masks() -> Iterator[Figure]:
    return measure_classes("classes", 0.82)


def measure_classes(labels: str, bar: float) -> Iterator[Figure]:
    """Train on the "scribbles" or the "classes" of each set."""
    means = []
    for name in ("alloy", "axons", "leaves"):
        examples, test = lab(name, "train", labels), lab(name, "test", "classes")
        model = imgseg.train(*examples)
        means.append(_mean_iou(partial(_labels, model), *test))
        theirs = _mean_iou(fit_forest(*examples, model.scale), *test)
        shown = f"{{:.3f}} (the forest has {theirs:.3f}; scale {model.scale:.2f})"
        yield Figure(f"{name}, {len(test[0])} pictures: mean IoU", means[-1], shown)
    yield Figure("Mean of the three", float(np.mean(means)), "{:.3f}", bar)


def measure_objects() -> Iterator[Figure]:
    means = []
    for name in ("alloy", "axons", "pebbles"):
        model = imgseg.train(*lab(name, "train", "objects"), "objects")
        test = lab(name, "test", "objects")
        means.append(_f1(model.predict, *test))
        shown = f"{{:.3f}} (untrained {_f1(imgseg.objects, *test):.3f}; scale {model.scale:.2f})"
        yield Figure(f"{name}, {len(test[0])} pictures: F1", means[-1], shown)
    yield Figure("Mean of the three", float(np.mean(means)), "{:.3f}", 0.75)


def measure_speed() -> Iterator[Figure]:
    ours, theirs = race(*step_functions(), rounds=20)
    shown = f"{{:.2f}}× ({ours * 1000:.0f} ms)"
    yield Figure("A step on eight 96×96 crops, time against torch", ours / theirs, shown, None, 1.2)
    folder = data_folder() / "lab" / "alloy" / "train"
    cost = run(
        *IMGSEG, "train", folder / "images", "--markers", folder / "scribbles", "-o", "m.npz"
    )
    shown = f"{{:.0f}} s, {cost.memory / 1e6:.0f} MB"
    yield Figure("`imgseg train` on the alloy's scribbles", cost.seconds, shown, None, 75)
    model, (pictures, scribbles) = imgseg.read_model("m.npz"), lab("alloy", "train", "scribbles")
    forest = fit_forest(pictures, scribbles, model.scale)
    ours, theirs = race(partial(model.predict, pictures[0]), partial(forest, pictures[0]))
    shown = f"{{:.1f}}× ({ours * 1000:.0f} ms)"
    yield Figure(
        "Applying it to 512×512 pixels, speed against the forest", theirs / ours, shown, 10
    )
    small, large = (np.tile(pictures[0].pixels, (n, n)) for n in (4, 8))
    quarter, whole = race(partial(model.predict, small), partial(model.predict, large), rounds=3)
    shown = f"{{:.1f}}× ({whole:.1f} s)"
    yield Figure("Applying it to 16 megapixels, time against 4", whole / quarter, shown, None, 4.8)


def lab(name: str, split: str, labels: str) -> tuple[list[imgseg.Image], list[Array]]:
    """Return the pictures of one of the lab's sets, and one kind of their labels."""
    folder = data_folder() / "lab" / name / split
    paths = sorted((folder / "images").iterdir())
    maps = [imgseg.read_labels(folder / labels / f"{path.stem}.png") for path in paths]
    return [imgseg.read_image(path) for path in paths], maps


def fit_forest(pictures: list[imgseg.Image], labels: list[Array], scale: float) -> Labeller:
    """Fit the forest of scikit-image's example, at the scale that imgseg chose for its model."""

    def features(picture: imgseg.Image) -> Array:
        size = round(picture.width * scale), round(picture.height * scale)
        bands = np.moveaxis(picture.samples[..., : picture.bands], 2, 0)
        small = np.dstack([PIL.Image.fromarray(band).resize(size) for band in bands])
        found: Array = multiscale_basic_features(small, sigma_min=1, sigma_max=16, channel_axis=-1)
        return found

    random, rows, classes = np.random.default_rng(0), [], []
    for picture, known in zip(pictures, labels, strict=True):
        values = features(picture)
        small = _nearest(known, values.shape[:2]).ravel()
        chosen = random.permutation(np.flatnonzero(small))[:_FOREST_PIXELS]
        rows.append(values.reshape(len(small), -1)[chosen])
        classes.append(small[chosen])
    forest = RandomForestClassifier(50, max_depth=10, n_jobs=-1, random_state=0)
    forest.fit(np.concatenate(rows), np.concatenate(classes))

    def predict(picture: imgseg.Image) -> Array:
        values = features(picture)
        found = forest.predict(values.reshape(-1, values.shape[2])).reshape(values.shape[:2])
        return _nearest(found, (picture.height, picture.width))

    return predict


def step_functions() -> tuple[Callable[[], object], Callable[[], object]]:
    """Return functions that take one step on the same network: ours, and torch's with Adam."""
    import torch

    from scripts.training.gradients import torch_loss
    from scripts.training.unet import UNet

    shipped = unpack_layers(pretrained_weights("objects"), "unet")
    layers = [Layer(layer.weights.copy(), layer.biases.copy()) for layer in shipped]
    random = np.random.default_rng(0)
    batch = TrainingBatch(*(random.random((8, depth, 96, 96), np.float32) for depth in (3, 2, 1)))
    network = UNet.from_layers(layers)
    optimiser = torch.optim.Adam(network.parameters(), 1e-4)

    def ours() -> None:
        list(train_steps(layers, [(batch, 0.1)], binary_cross_entropy))

    def theirs() -> None:
        optimiser.zero_grad()
        torch_loss(network, batch, "binary").backward()
        optimiser.step()

    return ours, theirs


def _labels(model: imgseg.Model, picture: imgseg.Image) -> Array:
    return model.predict(picture).labels


def _nearest(labels: Array, shape: tuple[int, ...]) -> Array:
    picture = PIL.Image.fromarray(labels.astype(np.uint8))
    return np.asarray(picture.resize(shape[::-1], PIL.Image.Resampling.NEAREST))


def _mean_iou(label: Labeller, pictures: list[imgseg.Image], truths: list[Array]) -> float:
    """The mean over the classes of their IoU, with the pixels of all the pictures pooled."""
    found = np.concatenate([label(picture).ravel() for picture in pictures])
    return imgseg.class_scores(found, np.concatenate([each.ravel() for each in truths])).mean_iou


def _f1(
    find: Callable[[imgseg.Image], imgseg.Segmentation],
    pictures: list[imgseg.Image],
    truths: list[Array],
) -> float:
    pairs = zip(map(find, pictures), truths, strict=True)
    return float(np.mean([imgseg.object_scores(*pair).object_f1 for pair in pairs]))
