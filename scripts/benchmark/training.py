"""How well models from `train` do on the lab's test pictures, and how fast they train and apply.

The peer is the method of interactive pixel classifiers: a random forest on multiscale features.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import PIL.Image
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import RandomForestClassifier

import imgseg
from imgseg.nn.training import TrainingBatch, binary_cross_entropy, train_steps
from imgseg.nn.weights import Layer, pretrained_weights, unpack_layers
from imgseg.runtime.arrays import Array
from scripts.benchmark.figures import (
    HELD_OUT,
    PARTLY,
    SYNTHETIC,
    TUNED,
    Bar,
    Figure,
    Files,
    at_least,
    at_most,
)
from scripts.benchmark.measuring import IMGSEG, race, run
from scripts.data import data_folder

Labeller = Callable[[imgseg.Image], Array]
Result = tuple[Array, Array, Array]  # Our labels of a picture, the peer's, and the truth.

_FOREST_PIXELS = 30_000  # The forest is fitted on at most this many pixels of each picture.


def measure_scribbles() -> Iterator[Figure]:
    return measure_classes("scribbles", 0.71)


def measure_masks() -> Iterator[Figure]:
    return measure_classes("classes", 0.82)


def measure_classes(labels: str, floor: float) -> Iterator[Figure]:
    """Train on the "scribbles" or the "classes" of each set."""
    results = {}
    for name in ("alloy", "axons", "leaves"):
        examples, (pictures, truths) = lab(name, "train", labels), lab(name, "test", "classes")
        model = imgseg.train(*examples)
        forest = fit_forest(*examples, model.scale)
        results[name] = [
            (model.predict(picture).labels, forest(picture), truth)
            for picture, truth in zip(pictures, truths, strict=True)
        ]
    return _score_figures(results, _mean_ious, "mean IoU", "the forest", floor)


def measure_objects() -> Iterator[Figure]:
    results = {}
    for name in ("alloy", "axons", "pebbles"):
        model = imgseg.train(*lab(name, "train", "objects"), "objects")
        results[name] = [
            (model.predict(picture).labels, imgseg.objects(picture).labels, truth)
            for picture, truth in zip(*lab(name, "test", "objects"), strict=True)
        ]
    return _score_figures(results, _f1s, "F1", "untrained", 0.75)


def _score_figures(
    results: dict[str, list[Result]],
    score: Callable[[list[Result]], list[float]],
    measure: str,
    peer: str,
    floor: float,
) -> Iterator[Figure]:
    """Yield each set's score, their mean, and their mean on the pictures that were held out."""

    def figure(name: str, scores: Sequence[float], files: Files, bar: Bar | None = None) -> Figure:
        shown = f"{{:.3f}} ({peer} {scores[1]:.3f})"
        return Figure(f"{name}: {measure}", scores[0], shown, files, bar)

    scores = {name: score(each) for name, each in results.items()}
    for name, each in results.items():
        yield figure(name.capitalize(), scores[name], Files(len(each), PARTLY))
    files = Files(sum(map(len, results.values())), PARTLY)
    yield figure("The three sets", np.mean(list(scores.values()), axis=0), files, at_least(floor))
    halves = [each[1::2] for each in results.values()]
    means = np.mean([score(half) for half in halves], axis=0)
    yield figure("Their even-numbered pictures", means, Files(sum(map(len, halves)), HELD_OUT))


def _mean_ious(results: list[Result]) -> list[float]:
    """Return our mean IoU over the classes and the peer's, with all the pictures' pixels pooled."""
    *found, truth = (np.concatenate(maps, axis=None) for maps in zip(*results, strict=True))
    return [imgseg.class_scores(each, truth).mean_iou for each in found]


def _f1s(results: list[Result]) -> list[float]:
    """Return our mean F1 over the pictures, and the peer's."""
    f1s = [
        [imgseg.object_scores(each, truth).object_f1 for each in found] for *found, truth in results
    ]
    return list(np.mean(f1s, axis=0))


def measure_speed() -> Iterator[Figure]:
    ours, theirs = race(*step_functions(), rounds=20)
    work = "A training step on eight 96×96 crops: time against torch with Adam"
    shown, files = f"{{:.2f}}× ({ours * 1000:.0f} ms)", Files(8, SYNTHETIC)
    yield Figure(work, ours / theirs, shown, files, at_most(1.4), at_most(1.2))
    folder = data_folder() / "lab" / "alloy" / "train"
    cost = run(
        *IMGSEG, "train", folder / "images", "--markers", folder / "scribbles", "-o", "m.npz"
    )
    model, (pictures, scribbles) = imgseg.read_model("m.npz"), lab("alloy", "train", "scribbles")
    work = "A default `imgseg train` on the alloy's scribbles"
    shown = f"{{:.0f}} s ({cost.memory / 1e6:.0f} MB)"
    yield Figure(work, cost.seconds, shown, Files(len(pictures), TUNED), at_most(75))
    forest, files = fit_forest(pictures, scribbles, model.scale), Files(1, TUNED)
    ours, theirs = race(partial(model.predict, pictures[0]), partial(forest, pictures[0]))
    work = "Applying that model to 512×512 pixels: speed against the forest with its features"
    shown = f"{{:.1f}}× ({ours * 1000:.0f} ms)"
    yield Figure(work, theirs / ours, shown, files, at_least(8), at_least(10))
    small, large = (np.tile(pictures[0].pixels, (n, n)) for n in (4, 8))
    quarter, whole = race(partial(model.predict, small), partial(model.predict, large), rounds=3)
    work, shown = "Applying it to 16 megapixels: time against 4", f"{{:.1f}}× ({whole:.1f} s)"
    yield Figure(work, whole / quarter, shown, files, at_most(4.8))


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


def _nearest(labels: Array, shape: tuple[int, ...]) -> Array:
    picture = PIL.Image.fromarray(labels.astype(np.uint8))
    return np.asarray(picture.resize(shape[::-1], PIL.Image.Resampling.NEAREST))
