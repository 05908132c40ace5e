"""A figure of the top of a dendrogram."""

from typing import Any

import numpy as np
from scipy.cluster.hierarchy import dendrogram

from imgseg.batch.exports.subject import Subject
from imgseg.batch.figures import WIDTH, new_figure, saved
from imgseg.features.display import display_pixels
from imgseg.labels.pictures import COLOURS
from imgseg.labels.segments import segment_means

_TOP_CLUSTERS = 30


def encode(subject: Subject, file_format: str) -> bytes:
    """The last merges, with each cluster in its mean colour and a line at the cut."""
    assert subject.result
    image, tree, row = subject.image, subject.result.plan.reused, subject.result.row
    top = tree.cut(max(_TOP_CLUSTERS, min(row["segments"] + 10, 2 * _TOP_CLUSTERS)))
    count, leaves = top.n_segments, tree.leaves.n_segments
    colours, areas = segment_means(display_pixels(image), top.labels, count)
    with new_figure() as figure:
        figure.set_size_inches(WIDTH, 4.8)
        axes = figure.add_subplot()
        order = list(range(count))
        if count > 1:
            layout = dendrogram(tree.linkage_matrix(count), no_plot=True)
            order = layout["leaves"]
            for across, up in zip(layout["icoord"], layout["dcoord"], strict=True):
                axes.plot(across, up, color="0.25", linewidth=1.1)
        places = 10 * np.arange(count) + 5  # Where SciPy puts its leaves.
        style: Any = {"marker": "s", "edgecolors": "0.25", "zorder": 3, "clip_on": False}
        axes.scatter(places, np.zeros(count), 5000 / max(count, 20), colours[order] / 255, **style)
        if 1 < row["segments"] < leaves:
            height = tree.heights[leaves - row["segments"] - 1 :][:2].mean()
            label = f"cut: {row['segments']:,} regions"
            axes.axhline(height, color=COLOURS[2], linestyle="--", label=label)
            axes.legend()
        shares = [f"{share:.2%}" for share in areas[order] / areas.sum()]
        axes.set_xticks(places, shares, rotation=90)
        axes.tick_params(axis="x", length=0, pad=12)
        axes.spines["bottom"].set_visible(False)
        axes.set_ylim(bottom=0)
        axes.set(xlabel="Mean colour and share of the picture", ylabel=f"Height ({row['linkage']})")
        axes.set_title(f"The last {count:,} clusters of {leaves:,} leaves")
        return saved(figure, file_format)
