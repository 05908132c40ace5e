"""Which setting is recommended, and what the verdict says about it."""

from pathlib import Path

import numpy as np
import pytest

import imgseg
from imgseg.comparison.ranking import RANKABLE, Goal, knee, rank
from imgseg.comparison.trials import Trial
from imgseg.segmentation.methods import OBJECTS, QTD
from imgseg.segmentation.pipeline import Setting
from tests.helpers import save


def winner(rows):
    [row] = [row for row in rows if row["winner"]]
    return row


def test_without_a_truth_it_recommends_the_knee_and_the_best_silhouette(cli, photo):
    save("a.png", photo)
    rows = cli("compare a.png -m qtd,kmeans --json").rows
    qtd, kmeans = rows[:12], rows[12:]
    assert any(row["recommended"] for row in qtd[1:-1])
    assert max(kmeans, key=lambda row: row["silhouette"])["recommended"]
    assert sum(row["recommended"] for row in rows) == 2
    table = cli("compare a.png").out
    assert "Use -m qtd -t " in table
    assert "Do not choose a qtd threshold by the silhouette" in table


@pytest.mark.parametrize(
    ("psnr", "at"),
    [([20, 30, 32, 33, 34], 1), ([20, 25, 30, 31, 90], 2), ([20, 21, 25, 40, 90], 1)],
)
def test_the_knee_ignores_the_rise_to_an_exact_picture(psnr, at):
    assert knee([10, 20, 30, 40, 50], psnr) == at


def test_one_setting_wins_and_is_shown_first(cli, scenes):
    line = ("compare -m qtd,kmeans -t 90,30 -k 8,2", scenes, "--truth", "true ones")
    rows, lines = cli(*line, "--json").rows, cli(*line).out.splitlines()
    assert [row["setting"][-2:] for row in rows] == ["90", "30", " 8", " 2"]
    assert winner(rows) is max(rows, key=lambda row: row["ari"])
    assert [text.split()[2] for text in lines[1:5]] == ["2", "8", "30", "90"]
    assert [text.split(":")[0] for text in lines if "Use" in text] == ["Use -m kmeans -k 8"]
    assert lines[-1].strip() == winner(rows)["command"]
    assert "is poor" not in "".join(lines)


def test_it_says_when_the_best_is_poor_or_may_lie_further_on(cli, scenes):
    told = cli("compare -t 10,20,40", scenes, "--truth", "true ones").out
    assert "Even the best is poor" in told
    assert "A higher threshold may do better" in told


@pytest.mark.parametrize("line", ["-m qtd,kmeans -t 9 -k 2", "-m kmeans -k 2 --space rgb,lab"])
def test_nothing_wins_where_scores_do_not_compare(cli, scenes, line):
    assert not any(row["winner"] for row in cli(f"compare {line} --json", scenes).rows)
    assert "No overall winner" in cli(f"compare {line}", scenes).out


@pytest.mark.parametrize("key", [key for key in RANKABLE if key != "quality"])
def test_any_score_ranks(cli, scenes, key):
    line = f"compare -m qtd,kmeans -t 60,200 -k 2,9 --rank-by {key} --json"
    rows = cli(line, scenes, "--truth", "true ones").rows
    best = min if key in ("largest_error", "variation_of_information") else max
    assert winner(rows)[key] == best(row[key] for row in rows)


def test_objects_go_by_f1_or_else_by_their_measured_size(images):
    picture, options = images / "cells.png", {"methods": "objects", "diameter": [8, "auto", 64]}
    rows = imgseg.compare(picture, truth=images / "cells_mask.png", silhouette=False, **options)
    assert winner(rows)["object_f1"] == max(row["object_f1"] for row in rows)
    assert "F1" in winner(rows)["reason"]
    assert "auto" in winner(imgseg.compare(picture, silhouette=False, **options))["setting"]


def test_empty_pictures_do_not_favour_a_setting_that_finds_nothing():
    def trial(diameter, mean, pooled):
        row = {"method": "objects", "segments": 1, "object_f1": mean, "pooled_object_f1": pooled}
        return Trial(Setting(OBJECTS, {"diameter": diameter}), row)

    nothing, most = trials = [trial(8, 0.75, 0), trial(16, 0.2, 0.8)]
    rank(trials, Goal())
    assert (most.row["winner"], "pooled F1" in most.row["reason"]) == (True, True)
    rank(trials, Goal("object_f1"))
    assert nothing.row["winner"]


def test_a_folder_of_objects_is_reported_by_its_pooled_f1(cli, images):
    for name, rows in (("a.png", slice(64)), ("b.png", slice(64, 128))):
        save(f"in/{name}", np.asarray(imgseg.read_image(images / "cells.png"))[rows, :64])
        save(f"true/{name}", imgseg.read_labels(images / "cells_mask.png")[rows, :64].astype("u1"))
    line = "compare in --truth true -m objects --diameter 16,64 --no-silhouette --report r.html"
    assert "the best pooled F1 against the ground truth (pooled F1 " in cli(line).out
    assert '"order":"object_f1"' in Path("r.html").read_text("utf-8")


def test_a_limit_that_nothing_meets_is_said(cli, photo):
    line = "compare -t 20 --max-segments 9 --max-block 8 --no-silhouette"
    assert "No setting has at most 9 segments." in cli(line, save("a.png", photo)).out
    assert [row["winner"] for row in cli(f"{line} a.png --json").rows] == [False, False]


@pytest.mark.parametrize(
    ("psnr", "words"), [((20, 30, 32, 33), "only a little"), ((20, 24, 27, 30), "stands out")]
)
def test_a_nearly_straight_curve_is_not_said_to_flatten(psnr, words):
    rows = [{"method": "qtd", "segments": 100 * n, "psnr": db} for n, db in enumerate(psnr, 1)]
    rank([Trial(Setting(QTD, {}), row) for row in rows], Goal())
    assert rows[1]["recommended"]
    assert words in rows[1]["reason"]
