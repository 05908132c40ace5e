"""The classes mode of `paint`: a model that trains in the background while the user paints."""

import threading
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from imgseg.painting.workspace import PaintedPicture, Workspace
from imgseg.runtime.arrays import Array
from imgseg.runtime.errors import ImgsegError, InputError
from imgseg.segmentation.trained.examples import TrainingSet, gather_examples
from imgseg.segmentation.trained.model import Model
from imgseg.segmentation.trained.trainer import Trainer, scarce_labels

ROUND_STEPS = 320  # Training goes on for this many steps after the last stroke.
# The model is shown after these steps of a round, and at its end. It changes fastest at first.
_SHOWN_AFTER = (20, 50, 100, 200)
# A model keeps the scale and the normalisation that suited its first labels. Once there are this
# many times as many labelled pixels, those are chosen again and training starts afresh.
_RESTART_GROWTH = 8


class TrainingStatus(NamedTuple):
    """What the page shows about the training."""

    progress: float | None = None  # The share of the round that is done, or None if none runs.
    version: int = 0  # This goes up whenever the model changes.
    has_model: bool = False
    advice: str = ""  # Why there is no model, or how its labels fall short.


class Prediction(NamedTuple):
    """A model's classes for one picture."""

    labels: Array  # H×W uint8
    percentages: dict[int, float]  # Of the valid pixels, by class number.


class Learner:
    """Keeps a model up to date with the scribbles on all the pictures of a workspace."""

    def __init__(self, workspace: Workspace, steps: int = ROUND_STEPS) -> None:
        self._workspace, self._steps = workspace, steps
        self._status = TrainingStatus()
        self._model: Model | None = None
        self._first_pixels = 0  # The number of labelled pixels that the model began with.
        self._thread: threading.Thread | None = None
        self._is_stale, self._is_closed = True, False
        self._condition = threading.Condition()
        self._latest: tuple[PaintedPicture, Model, Prediction] | None = None
        self._predicting = threading.Lock()

    def status(self) -> TrainingStatus:
        """Return the training's status. The first call starts it, on any strokes already saved."""
        with self._condition:
            if self._is_stale and self._thread is None and not self._is_closed:
                self._thread = threading.Thread(target=self._work, daemon=True)
                self._thread.start()
            return self._status._replace(progress=0) if self._is_stale else self._status

    def labels_changed(self) -> None:
        """Start a new round of training, from the model as it is."""
        with self._condition:
            self._is_stale = True
        self.status()

    def predict(self, picture: PaintedPicture) -> Prediction:
        with self._predicting:
            model = self._usable_model()
            if self._latest is None or self._latest[:2] != (picture, model):
                labels = model.predict(picture.image).labels.astype(np.uint8)
                counts = {number: int((labels == number).sum()) for number in model.classes}
                total = max(sum(counts.values()), 1)
                percentages = {number: 100 * count / total for number, count in counts.items()}
                self._latest = picture, model, Prediction(labels, percentages)
            return self._latest[2]

    def save(self) -> None:
        """Wait until every stroke has been learned, and write the model with the present names."""
        self.status()
        with self._condition:
            self._condition.wait_for(lambda: self._thread is None)
            model, names = self._usable_model(), self._workspace.names
        named = {number: names[number] for number in model.classes}
        replace(model, names=named).save(self._workspace.model_path)

    def close(self) -> None:
        """Stop training, and wait for the step that is under way."""
        with self._condition:
            self._is_closed = True
            self._condition.wait_for(lambda: self._thread is None)

    def _usable_model(self) -> Model:
        if (model := self._model) is None:
            raise InputError(self._status.advice or "there is no model yet; paint two classes")
        return model

    def _work(self) -> None:
        while self._begin_round():
            try:
                self._train(self._examples())
            except Exception as error:  # This thread has no caller, so the page shows the error.
                is_expected = isinstance(error, ImgsegError)
                self._publish(None)
                advice = str(error) if is_expected else f"training failed: {error!r}"
                self._status = self._status._replace(advice=advice)

    def _begin_round(self) -> bool:
        """Return whether the strokes have changed since training last began.

        If they have not, or the learner is closed, the training thread is marked as ended.
        """
        with self._condition:
            has_work, self._is_stale = self._is_stale and not self._is_closed, False
            self._status = self._status._replace(progress=0 if has_work else None)
            if not has_work:
                self._thread = None
                self._condition.notify_all()
            return has_work

    def _examples(self) -> TrainingSet:
        workspace = self._workspace
        marked = [each for each in workspace.pictures if each.editors["classes"].path.exists()]
        labels = [each.marks("classes") for each in marked]
        classes = {number for each in labels for number in np.unique(each.points()[1]).tolist()}
        if not classes:
            raise InputError("choose a class, and paint a few strokes on what belongs to it")
        workspace.include_classes(classes)
        if len(classes) == 1:
            name = workspace.names[min(classes)]
            raise InputError(f"now choose a second class, and paint what is not “{name}”")
        images, numbers = [each.image for each in marked], [each.numbers for each in labels]
        return gather_examples(images, numbers, "classes", workspace.names)

    def _train(self, data: TrainingSet) -> None:
        start, pixels = self._model, int(data.counts.sum())
        has_same_bands = start is not None and start.bands == data.examples[0].image.bands
        if not has_same_bands or pixels > _RESTART_GROWTH * self._first_pixels:
            start, self._first_pixels = None, pixels
        trainer = Trainer(data, start=start)
        advice = next(iter(scarce_labels(data, trainer.model().scale)), "")
        self._status = self._status._replace(advice=advice)
        for step, _ in enumerate(trainer.run(self._steps), 1):
            self._status = self._status._replace(progress=step / self._steps)
            # A quick painter would never see a result if every stroke ended the round at once.
            is_interrupted = self._is_stale and step >= _SHOWN_AFTER[0]
            if is_interrupted or step in (*_SHOWN_AFTER, self._steps):
                self._publish(trainer.model())
            if is_interrupted or self._is_closed:
                return

    def _publish(self, model: Model | None) -> None:
        self._model, version = model, self._status.version + 1
        self._status = self._status._replace(version=version, has_model=model is not None)
