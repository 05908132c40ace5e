"""The options of one training run, and the writing of its weights and model card."""

import json
import platform
import sys
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from imgseg.nn.weights import PRETRAINED, Weights, pretrained_weights, weights_digest, write_weights

_PACKAGES = ("numpy", "scipy", "pillow", "numba", "scikit-image")
_DESCRIPTION = ("about", "data", "credit", "terms")  # The entries of a card that a person writes.


@dataclass(frozen=True)
class TrainingRun:
    """The command line's options, which `python -m scripts.training MODEL -h` explains."""

    model: str
    steps: int
    default_steps: int
    scenes: int
    photos: int | None
    rate: float
    seed: int
    output: Path | None
    fine_tune: bool = False
    keep_unet: bool = False

    def scaled(self, steps: int) -> int:
        """Return a stage's usual number of steps, scaled as `--steps` scales the main stage."""
        return max(1, round(steps * self.steps / self.default_steps))

    @property
    def command(self) -> str:
        """The command that repeats this run."""
        words = [f"python -m scripts.training {self.model}"]
        words += [f"--{name} {getattr(self, name)}" for name in ("steps", "scenes", "seed")]
        words += [f"--photos {self.photos}"] * (self.photos is not None)
        words += [f"--rate {self.rate}"] * (self.rate != 1)
        return " ".join(words + ["--fine-tune"] * self.fine_tune + ["--keep-unet"] * self.keep_unet)

    def save(self, model: str, weights: Weights, trained_on: dict[str, Weights]) -> None:
        """Write a model's weights and its card.

        The card keeps the shipped card's description, so edit that when the training data change.
        `trained_on` holds the other models that computed this one's inputs, by name.
        """
        shipped = json.loads((PRETRAINED / f"{model}.json").read_bytes())
        card = {key: shipped[key] for key in _DESCRIPTION}
        card["command"] = self.command
        card["versions"] = {"python": platform.python_version()}
        packages = ["torch"] * ("torch" in sys.modules) + list(_PACKAGES)
        card["versions"] |= {package: version(package) for package in packages}
        card["trained_on"] = {name: weights_digest(each) for name, each in trained_on.items()}
        if self.fine_tune or self.keep_unet:
            history = {key: value for key, value in shipped.items() if key not in _DESCRIPTION}
            card["started_from"] = {"weights": weights_digest(pretrained_weights(model)), **history}
        folder = self.output or PRETRAINED
        folder.mkdir(parents=True, exist_ok=True)
        write_weights(folder / f"{model}.npz", weights)
        text = json.dumps(card, indent=1, ensure_ascii=False)
        (folder / f"{model}.json").write_text(text + "\n", "utf-8")
        print(f"wrote {folder / model}.npz")
