# ruff: noqa
from imgseg.segmentation.merging.perceptron import Perceptron as Perceptron  # SHIM
from imgseg.segmentation.merging.perceptron import ScoredPairs as Trace  # SHIM
from imgseg.segmentation.merging.perceptron import empty_scored_pairs as empty_trace  # SHIM
from imgseg.segmentation.merging.perceptron import merge_by_model as merge_by_model  # SHIM
from imgseg.segmentation.merging.perceptron import edge_logits as pair_odds  # SHIM
