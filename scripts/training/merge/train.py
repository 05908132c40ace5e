"""Runs the stages that train the learned and the semantic linkage, on BSDS500 train.

Each stage depends on the one before. The U-Net comes first. The semantic linkage is trained on its
outputs, and then labels more photos for the learned linkage's perceptron.
"""

from itertools import chain, islice

import numpy as np

from imgseg.nn.weights import Layer, pack_layers
from imgseg.runtime.arrays import Array
from imgseg.segmentation.merging.embeddings import mean_tokens, with_embeddings
from imgseg.segmentation.merging.learned import MergeModel, load_model
from imgseg.segmentation.merging.perceptron import Perceptron
from scripts.data import bsds
from scripts.training.merge.boundaries import train_unet
from scripts.training.merge.perceptron import LabelledGraph, best_cut, prepare, train_perceptron
from scripts.training.merge.pictures import (
    Labelled,
    close_ups,
    drawings,
    edge_cases,
    unlabelled,
    variants,
)
from scripts.training.merge.semantic import pseudo_labelled, tokens_of, train_head
from scripts.training.references import write_unet_reference
from scripts.training.run import TrainingRun

_PERCEPTRON_STEPS, _HEAD_STEPS = 4000, 1500
_SCENE_SHARE = 0.3  # The U-Net and the semantic linkage see this share of merge's drawn scenes.
_PSEUDO_LABEL_COPIES = 3  # This balances the augmented copies of each photo that people labelled.


def train_merge(run: TrainingRun) -> None:
    """Train the learned linkage, and the semantic linkage that shares its U-Net.

    This takes about 45 minutes on one core. With --keep-unet it takes a few, and the shipped
    semantic linkage is kept too.
    """
    photos, model, teacher = bsds("train")[: run.photos], load_model(), load_model("semantic")
    if not run.keep_unet:
        scenes = round(_SCENE_SHARE * run.scenes)
        layers = [Layer(*map(_rounded, layer)) for layer in train_unet(run, photos, scenes)]
        model = model._replace(network=layers)
        teacher = _train_semantic(run, photos, scenes, model)
    extras = islice(edge_cases(), run.photos)
    labelled = chain(photos, variants(photos), drawings(run.scenes), extras)
    graphs = [prepare(*each, model)[0] for each in labelled]
    for pixels in islice(unlabelled(), run.photos):
        graphs += [pseudo_labelled(pixels, model, teacher)] * _PSEUDO_LABEL_COPIES
    model = _with_new_perceptron(run, model, graphs, len(photos), jitter=True)
    weights = pack_layers(model.network, "unet") | _pack_merging(model)
    run.save("merge", weights, {})
    write_unet_reference("merge", weights, run.output)


def train_semantic(run: TrainingRun) -> None:
    """Train the semantic linkage on the shipped U-Net's outputs."""
    _train_semantic(run, bsds("train")[: run.photos], run.scenes, load_model())


def _train_semantic(
    run: TrainingRun, photos: list[Labelled], scenes: int, model: MergeModel
) -> MergeModel:
    """Train and save the semantic linkage that goes with the model's U-Net, and return it."""
    graphs, means = [], []
    extras = chain(variants(photos[::10]), drawings(scenes), islice(edge_cases(), run.photos))
    for pixels, truths in chain(photos, close_ups(photos), extras):
        labelled, labels = prepare(pixels, truths, model)
        if len(labelled.graph.edges):
            graphs.append(labelled)
            means.append(mean_tokens(tokens_of(pixels, model), labels, labelled.graph))
    real = graphs[: 2 * len(photos)]  # The photos and their close-ups.
    head = _rounded(train_head(run, real, means, run.scaled(_HEAD_STEPS)), 2)
    for at, labelled in enumerate(graphs):
        graphs[at] = labelled._replace(graph=with_embeddings(labelled.graph, means.pop(0), head))
    model = _with_new_perceptron(run, model._replace(head=head), graphs, len(photos), jitter=False)
    unet = pack_layers(model.network, "unet")
    run.save("semantic", _pack_merging(model) | {"head": head}, {"merge.unet": unet})
    return model


def _with_new_perceptron(
    run: TrainingRun, model: MergeModel, graphs: list[LabelledGraph], originals: int, jitter: bool
) -> MergeModel:
    """Train a perceptron on all the graphs, and choose its cut on the first `originals`."""
    trained = train_perceptron(run, graphs, run.scaled(_PERCEPTRON_STEPS), jitter)
    perceptron = Perceptron(*map(_rounded, trained))
    return model._replace(perceptron=perceptron, cut=best_cut(graphs[:originals], perceptron))


def _pack_merging(model: MergeModel) -> dict[str, Array]:
    layers = map(Layer, model.perceptron[::2], model.perceptron[1::2])
    return pack_layers(layers, "perceptron") | {"cut": np.array(model.cut)}


def _rounded(values: Array, decimals: int = 3) -> Array:
    """Round weights, which makes their file compress better."""
    return np.ascontiguousarray(values.round(decimals), np.float32)
