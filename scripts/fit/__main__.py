"""Refit the learned linkage on the BSDS500 train split, and write its weights.

Needs the extra `fit`, and IMGSEG_DATA. The network takes about half an hour on one core, and
the perceptron a few minutes; --keep-network refits only the latter.
"""

import argparse
import json
from collections.abc import Iterable

import numpy as np

from imgseg.clustering.merging.learned import WEIGHTS, load_model
from imgseg.clustering.merging.network import Layer
from imgseg.clustering.merging.pairs import Perceptron
from imgseg.runtime.arrays import Array
from scripts.data import bsds
from scripts.fit.network import fit_network
from scripts.fit.perceptron import CUTS, fit_perceptron, prepare, scores_by_cut, variants

_NETWORK_STEPS = 13_000
_ABOUT = {
    "about": "Weights of imgseg's learned linkage, written by python -m scripts.fit.",
    "data": "Fitted on drawn scenes, and on the 200 BSDS500 train photos as people segmented them.",
    "credit": "Arbelaez, Maire, Fowlkes and Malik, Contour Detection and Hierarchical Image "
    "Segmentation, IEEE TPAMI 2011.",
    "terms": "BSDS500 is provided for research use. The ward linkage needs no fitted weights.",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep-network", action="store_true")
    photos = bsds("train")
    if parser.parse_args().keep_network:
        network = load_model().network
    else:
        network = [Layer(*map(_rounded, layer)) for layer in fit_network(photos, _NETWORK_STEPS)]
    originals = [prepare(*photo, network) for photo in photos]
    copies = [prepare(*photo, network) for photo in variants(photos)]
    perceptron = Perceptron(*map(_rounded, fit_perceptron(originals + copies)))
    write_weights(network, perceptron, best_cut(scores_by_cut(originals, perceptron)))


def best_cut(scores: Array) -> float:
    """The height that does best on the four scores together."""
    ari, rand_index, variation, covering = scores.T
    return round(float(CUTS[np.argmax(ari + rand_index + covering - variation / 4)]), 2)


def write_weights(network: list[Layer], perceptron: Perceptron, cut: float) -> None:
    """JSON with one line for each unit."""
    entries = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in _ABOUT.items()]
    entries += [
        f' "cut": {cut}',
        f' "network": {_layers(network)}',
        f' "perceptron": {_layers(zip(perceptron[::2], perceptron[1::2], strict=True))}',
    ]
    WEIGHTS.write_text("{\n" + ",\n".join(entries) + "\n}\n")


def _layers(layers: Iterable[tuple[Array, Array]]) -> str:
    parts = [
        f'  {{"shape": {list(weights.shape)},\n   "biases": {_row(biases)},\n   "weights": [\n    '
        + ",\n    ".join(map(_row, weights))
        + "]}"
        for weights, biases in layers
    ]
    return "[\n" + ",\n".join(parts) + "]"


def _row(values: Array) -> str:
    return "[" + ",".join(f"{value:g}" for value in values.ravel()) + "]"


def _rounded(values: Array) -> Array:
    return np.ascontiguousarray(values.round(3), np.float32)


if __name__ == "__main__":
    main()
