"""Trains a model on a few labelled pictures, by fine-tuning the U-Net of `objects`.

The loss counts labelled pixels only. Where few are labelled, as with scribbles, the network also
learns from its own confident predictions on the rest (self-training, with the averaged weights as
the teacher: Tarvainen and Valpola, 2017; Xie et al., 2020). Scribbles say nothing of how common a
class is, so the classes are trained with about equal weight. By Bayes' rule, the logarithm of each
one's share of the teacher's predictions is then added to its logit.

Some labels are held out for the first part of a run, and the model is scored on them. They are then
put back, because with so few labels each one matters.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import imgseg
from imgseg.annotations.class_map import ClassNames, read_class_map
from imgseg.labels.components import connected_components
from imgseg.metrics.classes import class_scores
from imgseg.metrics.objects import ObjectPool, object_scores
from imgseg.nn.training import (
    TrainingBatch,
    binary_cross_entropy,
    learning_rate,
    softmax_cross_entropy,
    train_steps,
)
from imgseg.nn.unet import Patch, predict_logits
from imgseg.nn.weights import Layer, pretrained_weights, unpack_layers
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import check_number
from imgseg.runtime.notices import notice
from imgseg.runtime.threads import one_blas_thread, parallel_map
from imgseg.segmentation.trained.crops import (
    Canvas,
    CropSampler,
    class_batch,
    crop,
    object_batch,
    random_axes,
    target_maps,
)
from imgseg.segmentation.trained.examples import (
    Block,
    TrainingSet,
    choose_held_out,
    choose_normalisation,
    choose_scale,
    count_codes,
    gather_examples,
)
from imgseg.segmentation.trained.model import Model

DEFAULT_STEPS = 1200

_CROPS = 8  # The number of crops in a batch.
_WARM_UP = 10  # The number of steps over which the learning rate rises.
_AVERAGED_SHARE = 0.08  # The weights are averaged over about this last share of the steps so far.
_SCORED_AT = 0.6  # The share of a run after which the held-out labels are scored and put back.
# How far the loss evens out the classes, from 0 (by pixel) to 1 (by class). Masks need no more
# balance than the choice of crops gives them.
_MASK_BALANCE, _SCRIBBLE_BALANCE, _TEACHER_BALANCE = 0, 0.7, 0.25

_SPARSE_SHARE = 0.25  # With a smaller share of the pixels labelled, self-training is used.
_SELF_TRAINING_FROM = 0.2  # The share of a run after which it starts.
_SELF_TRAINING_CROPS = 4  # This many crops of a batch then have the teacher's labels.
_SELF_TRAINING_WEIGHT = 0.5
_TEACHER_VIEWS, _TEACHER_SIDE, _TEACHER_STEPS = 24, 160, 40  # Views are renewed after these steps.
_TEACHER_CONFIDENCE = 0.8
_LEAST_SHARE = 0.005  # No class is taken to cover less of the pictures than this.

_FEW_PIXELS = 100  # A class needs about this many labelled pixels, at the working scale.
_FEW_OBJECTS = 20
_MANY_CLASSES = 10  # So many classes, each a single patch, are probably objects.
_POOR_SCORE = 0.4


def train(
    images: Any,
    labels: Any,
    kind: str = "classes",
    *,
    names: ClassNames | Mapping[int, str] = (),
    with_background: bool = False,
    steps: int = DEFAULT_STEPS,
    seed: int = 0,
    progress: Callable[[], object] | None = None,
) -> Model:
    """Train a model on your own pictures, from scribbles or masks.

    The default run takes about a minute. Ctrl-C ends it early, and returns what has been learned.

    Parameters
    ----------
    images : list of paths, arrays, Pillow images or Images, or a single one
        Of any sizes and sample types, all with the same bands.
    labels : list of paths or H×W arrays of integers, or a single one
        One for each picture, or None for a picture without labels. For classes, 0 is unlabelled.
        For objects, each has a number of its own, and 0 is the background. The masked pixels of a
        masked array are unlabelled in both.
    kind : {"classes", "objects"}
        Whether to give each pixel a class, or to find and separate objects.
    names : list, dict or path
        The classes' names: in order from 1, paired with their numbers, or in a file.
    with_background : bool
        For classes, take 0 as a class of its own instead of as unlabelled.
    steps : int
        More steps take longer in proportion, and help most where many pixels are labelled.
    seed : int
        The same seed gives the same model, on any number of threads.
    progress : callable, optional
        This is called without arguments after each step.

    Returns
    -------
    Model
        Its `training["held_out"]` holds the scores on labels that it had not yet seen.

    Examples
    --------
    >>> picture = np.tile(np.repeat([40, 200], 16), (32, 1))
    >>> scribbles = np.zeros_like(picture)
    >>> scribbles[:, 2:10], scribbles[:, 22:30] = 1, 2
    >>> model = train(picture, scribbles, names=["dark", "light"], steps=20)
    >>> model.names, model.training["held_out"]["mean_iou"]
    ({1: 'dark', 2: 'light'}, 1.0)
    """
    check_number("`steps`", steps, 1, whole=True)
    check_number("`seed`", seed, 0, whole=True)
    if not isinstance(images, list | tuple):
        images, labels = [images], [labels]
    data = gather_examples(images, labels, kind, _by_number(names), with_background)
    trainer = Trainer(data, int(seed))
    for text in scarce_labels(trainer.data, trainer.model().scale):
        notice(text)
    try:
        for _ in trainer.run(steps, hold_out=True):
            if progress:
                progress()
    except KeyboardInterrupt:
        if not trainer.steps:
            raise
        notice(
            f"stopped after {trainer.steps:,} of {steps:,} steps; "
            "the model keeps what it had learned so far"
        )
    model = trainer.model()
    for text in _score_notices(trainer.data, model.training["held_out"], trainer.steps == steps):
        notice(text)
    return model


def _by_number(names: Any) -> Mapping[int, str]:
    """Return each class number's name, from any form in which the names can be given."""
    if isinstance(names, Mapping) and not any(isinstance(key, str) for key in names):
        return {int(number): str(name) for number, name in names.items()}
    return read_class_map(names).names() if names else {}


class Trainer:
    """Trains a network step by step, and gives a usable model between any two steps.

    With `start`, training goes on from that model, whose scale and normalisation are kept. The
    classes may differ from its own: those that it knows keep what it has learned of them.
    """

    def __init__(self, data: TrainingSet, seed: int = 0, start: Model | None = None) -> None:
        self.data, self._seed = data, seed
        self.steps = self._earlier_steps = int(start.training.get("steps", 0)) if start else 0
        self._random = np.random.default_rng([seed, self.steps])
        self._held_out: dict[str, Any] | None = None
        # The logarithm of each class's share of the pictures, as far as self-training has found it.
        known = start.training.get("log_shares", {}) if start else {}
        self._log_shares = np.zeros(data.outputs, np.float32)
        self._log_shares[: len(data.classes)] = [known.get(str(n), 0) for n in data.classes]
        images = [each.image for each in data.examples]
        with one_blas_thread():
            normalisation = start.normalisation if start else choose_normalisation(data)
            scale = start.scale if start else choose_scale(data, normalisation)
        layers = _initial_layers(data, len(normalisation.projection), start)
        self._layers = _with_offsets(layers, -self._log_shares)
        self._average = _copied(self._layers)
        self._template = Model(data.kind, data.classes, data.names, scale, normalisation, ())
        self._levels = [normalisation.levels_for(image) for image in images]

        def prepare(at: int) -> Canvas:
            planes = normalisation.planes(images[at], self._levels[at], max(1 / scale, 1))
            return Canvas(planes, target_maps(data.examples[at], scale), scale)

        self._canvases = parallel_map(prepare, range(len(images)))
        pixels = sum(each.codes.size for each in data.examples)
        self._is_sparse = data.kind == "classes" and data.counts.sum() < _SPARSE_SHARE * pixels

    def run(self, steps: int, *, hold_out: bool = False) -> Iterator[float]:
        """Train for `steps` steps, over which the learning rate falls, and yield each one's loss.

        The caller may stop at any step. With `hold_out`, the model is also scored on the way.
        """
        loss = binary_cross_entropy if self.data.kind == "objects" else softmax_cross_entropy
        for value in train_steps(self._layers, self._schedule(steps, hold_out), loss):
            self.steps += 1
            share = np.float32(1 / (1 + _AVERAGED_SHARE * (self.steps - self._earlier_steps - 1)))
            self._average = [
                Layer(*(old + share * (new - old) for old, new in zip(mean, layer, strict=True)))
                for mean, layer in zip(self._average, self._layers, strict=True)
            ]
            yield value

    def model(self) -> Model:
        """Return the model as it is now. Further training does not change it."""
        data, shares = self.data, self._log_shares
        training = {
            "imgseg": imgseg.__version__,
            "steps": self.steps,
            "seed": self._seed,
            "pictures": len(data.examples),
            "labelled_pixels": data.counts.sum(axis=0).tolist(),
            "log_shares": {str(n): float(shares[at]) for at, n in enumerate(data.classes)},
            "held_out": self._held_out,
        }
        # The file holds half precision. Rounding here makes a saved model predict the same.
        layers = [
            Layer(*(each.astype(np.float16).astype(np.float32) for each in layer))
            for layer in _with_offsets(self._average, shares)
        ]
        return replace(self._template, layers=layers, training=training)

    def _schedule(self, steps: int, hold_out: bool) -> Iterator[tuple[TrainingBatch, float]]:
        """Yield each step's batch and learning rate."""
        data, random = self.data, self._random
        blocks = choose_held_out(data, self._template.scale, random) if hold_out else []
        sampler, pseudo = self._sampler_without(blocks), None
        self_training_from = 0 if self.steps else max(1, int(_SELF_TRAINING_FROM * steps))
        for step in range(steps):
            if blocks and step == int(_SCORED_AT * steps):
                self._held_out = self._score(blocks)
                sampler = self._sampler_without([])
            since = step - self_training_from
            if self._is_sparse and since >= 0 and since % _TEACHER_STEPS == _TEACHER_STEPS // 4:
                pseudo = self._pseudo_label(sampler)
            yield self._batch(sampler, pseudo), learning_rate(step, steps, _WARM_UP)

    def _sampler_without(self, blocks: Sequence[Block]) -> CropSampler:
        canvases = list(self._canvases)
        for at in {block.example for block in blocks}:
            canvases[at] = canvases[at]._replace(maps=canvases[at].maps.copy())
        for at, window in blocks:
            canvases[at].maps[0][window] = 0
        return CropSampler(canvases, self.data.outputs)

    def _batch(self, sampler: CropSampler, pseudo: CropSampler | None) -> TrainingBatch:
        """Draw a batch from the user's labels, and partly from pseudo-labels if there are any."""
        random, classes = self._random, self.data.outputs
        if self.data.kind == "objects":
            return object_batch(*sampler.draw(random, _CROPS))
        balance = _SCRIBBLE_BALANCE if self._is_sparse else _MASK_BALANCE
        if pseudo is None:
            return class_batch(*sampler.draw(random, _CROPS), classes, balance)
        given = class_batch(*sampler.draw(random, _CROPS - _SELF_TRAINING_CROPS), classes, balance)
        guessed = class_batch(*pseudo.draw(random, _SELF_TRAINING_CROPS), classes, _TEACHER_BALANCE)
        guessed = guessed._replace(weights=_SELF_TRAINING_WEIGHT * guessed.weights)
        return TrainingBatch(*map(np.concatenate, zip(given, guessed, strict=True)))

    def _pseudo_label(self, sampler: CropSampler) -> CropSampler | None:
        """Make pseudo-labels for self-training, and return a sampler of crops from them.

        The teacher, which is the running average of the weights, labels random views wherever it is
        confident. The estimate of each class's share of the pictures is updated too. Returns None
        if no pixel has a label.
        """
        random, views = self._random, []
        for at in range(_TEACHER_VIEWS):
            canvas, centre = sampler.draw_point(random)
            if at % 2:
                centre = random.uniform(0, canvas.maps.shape[1:])
            views.append(crop(canvas, random_axes(random) / canvas.scale, centre, _TEACHER_SIDE))

        def label(view: tuple[Array, Array]) -> Canvas:
            planes, given = view
            logits = predict_logits(self._average, planes)
            total = np.exp(np.maximum(logits - logits.max(axis=0), -20)).sum(axis=0)
            guessed = (1 + logits.argmax(axis=0)) * (total < 1 / _TEACHER_CONFIDENCE)
            return Canvas(planes, np.where(given, given, guessed).astype(np.uint8), 1)

        canvases = parallel_map(label, views)
        # Only the views that lie anywhere, and not at a label, are a fair sample of the pictures.
        counts = count_codes(np.stack([each.maps for each in canvases[1::2]]), self.data.outputs)
        shares = counts / max(counts.sum(), 1) + _LEAST_SHARE
        self._log_shares += 0.5 * (np.log(shares / shares.max()) - self._log_shares)
        has_labels = any(each.maps.any() for each in canvases)
        return CropSampler(canvases, self.data.outputs) if has_labels else None

    def _score(self, blocks: Sequence[Block]) -> dict[str, Any] | None:
        """Score the model on the held-out squares, or return None if they have too few labels."""
        model, examples = self.model(), self.data.examples
        numbers = np.array([0, *model.classes])

        def predict(block: Block) -> tuple[Array, Array, Array]:
            """Return the found and the true labels around a block, and which pixels to score."""
            (image, codes, objects), levels = examples[block.example], self._levels[block.example]
            _, outer, inner = Patch.around(block.window, model.margin // 2)
            mask = None if image.valid is None else image.valid[outer]
            part = replace(image, pixels=image.pixels[outer], mask=mask)
            scored = np.zeros(codes[outer].shape, bool)
            scored[inner] = codes[block.window] > 0
            truth = numbers[codes[outer]] if objects is None else objects[outer]
            return model.predict_part(part, levels).labels, truth, scored

        parts = parallel_map(predict, blocks)
        return _object_scores(parts) if model.kind == "objects" else _class_scores(parts)


def _class_scores(parts: Sequence[tuple[Array, Array, Array]]) -> dict[str, Any] | None:
    found = np.concatenate([labels[scored] for labels, _, scored in parts])
    true = np.concatenate([truth[scored] for _, truth, scored in parts])
    ious = class_scores(found, true).iou_by_class
    by_class = {str(number): ious[number] for number in np.unique(true).tolist()}
    if len(by_class) < 2:
        return None
    mean = sum(by_class.values()) / len(by_class)
    return {"mean_iou": mean, "iou_by_class": by_class, "pixels": len(true)}


def _object_scores(parts: Sequence[tuple[Array, Array, Array]]) -> dict[str, Any] | None:
    """Pool the object scores of the blocks, in which an object counts if most of it lies there."""
    pool, count = ObjectPool(), 0
    for labels, truth, scored in parts:
        mostly_inside = 2 * np.bincount(truth.ravel(), scored.ravel()) > np.bincount(truth.ravel())
        scores = object_scores(labels, truth, where=np.where(truth, mostly_inside[truth], scored))
        pool.add(scores._asdict())
        count += int(scores.true_objects)
    return {"object_f1": pool.row()["pooled_object_f1"], "true_objects": count} if count else None


def _initial_layers(data: TrainingSet, planes: int, start: Model | None) -> list[Layer]:
    """Return the weights that training starts from: those of `start`, or of the `objects` model.

    The first and last layers are resized for `planes` input channels and the classes in `data`.
    """
    layers = start.layers if start else unpack_layers(pretrained_weights("objects"), "unet")
    first, *middle, last = _copied(layers)
    # The weights for a new plane or class start at 0, which leaves the other outputs as they were.
    weights = first.weights[:, : 4 * planes]
    weights = np.pad(weights, ((0, 0), (0, 4 * planes - weights.shape[1]), (0, 0), (0, 0)))
    if data.kind == "classes":
        known = start.classes if start else ()
        head = Layer(*(np.zeros((4 * data.outputs, *each.shape[1:]), np.float32) for each in last))
        for at, number in enumerate(data.classes):
            for new, old in zip(head, last, strict=True) if number in known else ():
                new[4 * at : 4 * at + 4] = old[4 * known.index(number) :][:4]
        last = head
    return [Layer(weights, first.biases), *middle, last]


def _with_offsets(layers: Sequence[Layer], offsets: Array) -> list[Layer]:
    """Return layers whose logits are higher by an offset for each class."""
    *rest, last = layers
    return [*rest, Layer(last.weights, last.biases + offsets.repeat(4))]


def _copied(layers: Sequence[Layer]) -> list[Layer]:
    return [Layer(layer.weights.copy(), layer.biases.copy()) for layer in layers]


def scarce_labels(data: TrainingSet, scale: float) -> Iterator[str]:
    """Yield a notice if some class, or the objects, have too few labels to be learned well."""
    if data.kind == "objects":
        if data.objects < _FEW_OBJECTS:
            yield f"too few objects are labelled ({data.objects}); give {_FEW_OBJECTS} or more"
        return
    if data.outputs >= _MANY_CLASSES:
        codes = max(data.examples, key=lambda each: np.count_nonzero(each.codes)).codes
        present = np.count_nonzero(count_codes(codes, data.outputs))
        if present >= _MANY_CLASSES and connected_components(codes)[1] < 1.2 * present:
            yield 'nearly every class is a single patch; if these are objects, train for "objects"'
    counts = data.counts.sum(axis=0)
    if scarce := np.compress(counts * scale**2 < _FEW_PIXELS, data.classes).tolist():
        yield f"too few pixels are labelled for {data.describe(scarce)}; mark more"


def _score_notices(
    data: TrainingSet, scores: Mapping[str, Any] | None, finished: bool
) -> Iterator[str]:
    """Yield notices about held-out scores that are missing or poor."""
    if scores is None:
        if finished:
            yield "the labels are too few to hold any out for a score; label in more places"
    elif data.kind == "objects":
        if scores["object_f1"] < _POOR_SCORE:
            yield "the held-out score is poor; check that every object is labelled, or label more"
    else:
        ious = {int(number): iou for number, iou in scores["iou_by_class"].items()}
        if unscored := [number for number in data.classes if number not in ious]:
            yield f"no labels could be held out for {data.describe(unscored)}; mark more places"
        if poor := [number for number, iou in ious.items() if iou < _POOR_SCORE]:
            yield f"the held-out score is poor for {data.describe(poor)}; check or add labels"
