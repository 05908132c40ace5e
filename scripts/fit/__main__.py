"""Refit parts of the learned and semantic linkages on the BSDS500 train split.

Needs the extra `fit`, and IMGSEG_DATA. On one core, `network` takes about half an hour, and the
others a few minutes each. Each part depends on those before it: network, semantic, learned.
"""

import argparse
import tempfile
from itertools import chain
from pathlib import Path

from imgseg.segmentation.merging.embeddings import mean_tokens, with_features
from imgseg.segmentation.merging.model import LEARNED_WEIGHTS, SEMANTIC_WEIGHTS, load_model
from imgseg.segmentation.merging.pairs import Perceptron
from scripts.data import bsds
from scripts.fit.network import fit_network
from scripts.fit.perceptron import Picture, best_cut, fit_perceptron, prepare
from scripts.fit.pictures import close_ups, drawings, oddities, unlabelled, variants
from scripts.fit.references import write_references
from scripts.fit.semantic import fit_head, taught, tokens_of
from scripts.fit.writing import as_layers, as_rows, rounded, update_weights

_NETWORK_STEPS = 13_000
_TAUGHT_WEIGHT = 3  # Each photo with masks also comes in several copies.


def refit_network(_: Path) -> None:
    layers = fit_network(bsds("train"), _NETWORK_STEPS)
    network = as_layers((rounded(weights), rounded(biases)) for weights, biases in layers)
    update_weights(LEARNED_WEIGHTS, "network", network=network)


def refit_semantic(cache: Path) -> None:
    photos, model = bsds("train"), load_model()
    pictures, means = [], []
    for pixels, truths in chain(
        photos, close_ups(photos), variants(photos[::10]), drawings(60), oddities()
    ):
        picture, labels = prepare(pixels, truths, model)
        if len(picture.graph.edges):
            pictures.append(picture)
            means.append(mean_tokens(tokens_of(pixels, model, cache), labels, picture.graph))
    head = rounded(fit_head(pictures[: 2 * len(photos)], means), 2)  # Photos and close-ups.
    for at, picture in enumerate(pictures):
        pictures[at] = picture._replace(graph=with_features(picture.graph, means.pop(0), head))
    merging = _fit_merging(pictures, len(photos), jitter=False)
    update_weights(SEMANTIC_WEIGHTS, "semantic", **merging, head=as_rows(head.T))


def refit_learned(cache: Path) -> None:
    photos, model = bsds("train"), load_model()
    labelled = chain(photos, variants(photos), drawings(200), oddities())
    pictures = [prepare(*each, model)[0] for each in labelled]
    pictures += [taught(pixels, cache) for pixels in unlabelled()] * _TAUGHT_WEIGHT
    update_weights(LEARNED_WEIGHTS, "learned", **_fit_merging(pictures, len(photos), jitter=True))


def _fit_merging(pictures: list[Picture], originals: int, jitter: bool) -> dict[str, object]:
    """A perceptron for all the pictures, and the best cut for the first few."""
    perceptron = Perceptron(*map(rounded, fit_perceptron(pictures, jitter)))
    layers = as_layers(zip(perceptron[::2], perceptron[1::2], strict=True))
    return {"cut": best_cut(pictures[:originals], perceptron), "perceptron": layers}


_PARTS = {
    "network": refit_network,
    "semantic": refit_semantic,
    "learned": refit_learned,
    "references": lambda _: write_references(),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=_PARTS)
    parser.add_argument("--cache", type=Path, help="a folder that keeps tokens between runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        cache = arguments.cache or Path(folder)
        cache.mkdir(exist_ok=True)
        for part in arguments.parts:
            _PARTS[part](cache)
            load_model.cache_clear()


if __name__ == "__main__":
    main()
