"""Averages the weights of several stages of one model's training.

Fine-tuning forgets a little of what the earlier weights did well, and the average keeps most of
both (Wortsman et al., Robust fine-tuning of zero-shot models, 2022).
"""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from imgseg.nn.weights import PRETRAINED, read_weights, weights_digest, write_weights


def write_average(model: str, earlier: Sequence[Path]) -> None:
    """Replace the shipped weights by their mean with the `earlier` ones, and update the card."""
    path = PRETRAINED / f"{model}.npz"
    stages = [read_weights(each) for each in (*earlier, path)]
    mean = {name: np.mean([stage[name] for stage in stages], axis=0) for name in stages[0]}
    write_weights(path, {name: array.astype(np.float16) for name, array in mean.items()})
    card = json.loads(path.with_suffix(".json").read_bytes())
    names = " ".join(each.name for each in earlier)
    card["averaged"] = {
        "command": f"python -m scripts.training average {model} {names}",
        "weights": [weights_digest(stage) for stage in stages],
    }
    text = json.dumps(card, indent=1, ensure_ascii=False)
    path.with_suffix(".json").write_text(text + "\n", "utf-8")
