import csv
import shlex
from pathlib import Path

import numpy as np
import pytest

import imgseg
from imgseg.comparison.ranking import RANKABLE, Goal, knee, rank
from imgseg.comparison.trials import Trial
from imgseg.segmentation.methods import QTD
from imgseg.segmentation.pipeline import Setting
from tests.helpers import files_under, save

HOSTILE = "=1+1 <script>alert(1)<&> [red]$x^$.png"
SWEEP_KEYS = ("setting", "recommended", "reason", "winner", "command")


def without(row, *keys):
    return {key: value for key, value in row.items() if key not in keys}


def test_each_row_equals_segment_and_the_library(cli, images):
    picture, mask = images / "scenes/noisy.png", images / "masks/noisy.png"
    rows = cli("compare -m qtd,kmeans,merge -t 40,25% -k 2,5 --json --truth", mask, picture).rows
    assert len(rows) == 6
    for row in rows:
        alone = cli(
            f"segment -m {row['setting']} --export none --json --truth",
            mask,
            picture,
        )
        assert without(alone.row, "seconds") == without(row, "seconds", *SWEEP_KEYS)
    for first, second in zip(rows[::2], rows[1::2], strict=True):
        assert (first["recommended"], second["recommended"]) == (
            first["ari"] > second["ari"],
            first["ari"] < second["ari"],
        )
    options = {
        "methods": ["qtd", "kmeans", "merge"],
        "k": [2, 5],
        "truth": imgseg.read_labels(mask),
    }
    library = imgseg.compare(imgseg.read_image(picture), [40, "25%"], **options)
    assert [without(row, "seconds", "command") for row in library] == [
        without(row, "seconds", "command", "input") for row in rows
    ]


def test_without_a_truth_it_recommends_the_knee_and_the_best_silhouette(cli, photo):
    save("a.png", photo)
    rows = cli("compare a.png -m qtd,kmeans --json").rows
    qtd, kmeans = rows[:12], rows[12:]
    assert any(row["recommended"] for row in qtd[1:-1])
    assert max(kmeans, key=lambda row: row["silhouette"])["recommended"]
    assert sum(row["recommended"] for row in rows) == 2
    table = cli("compare a.png").out
    assert "knee" in table
    assert "poor guide" in table


@pytest.mark.parametrize(
    ("psnr", "at"),
    [([20, 30, 32, 33, 34], 1), ([20, 25, 30, 31, 90], 2), ([20, 21, 25, 40, 90], 1)],
)
def test_the_knee_ignores_the_rise_to_an_exact_picture(psnr, at):
    assert knee([10, 20, 30, 40, 50], psnr) == at


def test_several_images_give_means_and_each_ones_best(cli, images):
    rows = cli(
        "compare -t 10,80 --json --csv t.csv --plot p.pdf --truth",
        images / "masks",
        images / "scenes",
    ).rows
    each, (low, high, best) = rows[:4], rows[4:]
    assert low["ari"] == pytest.approx((each[0]["ari"] + each[2]["ari"]) / 2)
    assert best["ari"] == pytest.approx(np.mean([row["ari"] for row in each if row["recommended"]]))
    assert [row["recommended"] for row in rows[4:]] == [
        low["ari"] > high["ari"],
        low["ari"] < high["ari"],
        False,
    ]
    assert all(row["summary"] and "input" not in row for row in rows[4:])
    table = list(csv.DictReader(Path("t.csv").read_text().splitlines()))
    assert [float(row["ari"]) for row in table] == [row["ari"] for row in rows]
    assert Path("p.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    "arguments",
    [
        *("-t 8,,16", "-t 8,x", "-k 3", "-m qtd,x", "--plot p.bmp", "--plot a.png"),
        *("--truth masks", "--rank-by ari", "--rank-by silhouette --no-silhouette", "--rank-by x"),
        *("--space rgb,lab", "--max-segments 0", "--min-psnr nan", "--max-segments 1.5"),
    ],
)
def test_mistakes_stop_it_before_any_work(cli, arguments, photo):
    save("masks/other.png", photo)
    ran = cli(f"compare {arguments}", save("a.png", photo))
    assert ran.refused(2)
    assert (ran.out, files_under(".")) == ("", ["a.png", "masks/other.png"])


def test_a_name_stays_text(cli, photo):
    assert (
        cli("compare -t 8,32 --csv t.csv --plot p.svg --report r.html", save(HOSTILE, photo)).status
        == 0
    )
    assert next(csv.DictReader(Path("t.csv").read_text().splitlines()))["input"] == f"'{HOSTILE}"
    assert "[red]$x^$" in Path("p.svg").read_text()
    assert "<script>alert" not in Path("r.html").read_text() + Path("p.svg").read_text()


def test_python_takes_every_option_and_writes_the_views(cli, photo):
    line = "compare a.png -m kmeans,qtd -k 3 -t 20 --restarts 3 --seed 2 --min-block 4 --json"
    save("a.png", photo)
    options = {"restarts": 3, "seed": 2, "min_block": 4, "plot": "p.png", "report": "r.html"}
    rows = imgseg.compare(photo, [20], methods=["kmeans", "qtd"], k=[3], **options)
    assert [row["psnr"] for row in rows] == [row["psnr"] for row in cli(line).rows]
    assert rows[1]["segments"] == imgseg.quadtree(photo, 20, min_block=4).n_segments
    assert files_under(".") == ["a.png", "p.png", "r.html"]
    with pytest.raises(imgseg.OptionError, match="`restarts` is for kmeans"):
        imgseg.compare(photo, restarts=3)


@pytest.fixture
def scenes(cli, images):
    """Two small pictures, each with a truth and a mask, in folders whose names need quotes."""
    for name in ("flat", "noisy"):
        picture = np.asarray(imgseg.read_image(images / f"scenes/{name}.png"))[::4, ::4]
        truth = imgseg.read_labels(images / f"masks/{name}.png")[::4, ::4].astype(np.uint8)
        save(f"my $scenes/it's {name}.png", picture)
        save(f"true ones/it's {name}.png", truth)
        save(f"kept/it's {name}.png", (np.indices(truth.shape)[1] > 5).astype(np.uint8))
    return "my $scenes/it's noisy.png"


def winner(rows):
    [row] = [row for row in rows if row["winner"]]
    return row


@pytest.mark.parametrize(
    ("line", "count"),
    [
        ("-m qtd,merge -t 40,25% --min-block 4 --max-block 16 --connected --min-area 3", 3),
        ("-m merge --linkage ward --space lab --no-adjacent -t 30% -k 3 --exact", 1),
        ("-m merge,qtd -t 30 --linkage learned,ward --space rgb,lab --no-silhouette", 4),
        (
            "-m merge,kmeans -k 3 --cut 0.2,0.6 --seed 4 --init random --spatial 1 --no-silhouette",
            4,
        ),
        ("-m kmeans -k 2,auto --bands 3,1 --mask kept --max-pixels 9000", 2),
        ("-m objects,qtd -t 9 --diameter auto,12 --polarity dark --truth 'true ones'", 3),
        ("-t 9 --max-segments 50 --truth 'true ones' --ignore 1 --ignore 2 --rank-by mean_iou", 2),
    ],
)
def test_every_command_gives_its_row(cli, scenes, line, count):
    rows = cli("compare --json", scenes, *shlex.split(line)).rows
    assert len({row["command"] for row in rows}) == len(rows) == count
    for row in rows:
        program, *words = shlex.split(row["command"])
        again = cli("", *words, "--json", "--export", "none").row
        assert (program, without(again, "seconds")) == (
            "imgseg",
            without(row, "seconds", *SWEEP_KEYS),
        )


def test_the_command_of_a_mean_gives_that_mean(cli, scenes):
    arguments = ("my $scenes", "--truth", "true ones", "--include", "it*")
    *each, mean, best = cli("compare -t 30 --min-block 2 --json", *arguments).rows
    again = cli("", *shlex.split(mean["command"])[1:], "--json", "-d", "out").rows
    assert [row["ari"] for row in again] == [row["ari"] for row in (*each, mean)]
    assert shlex.split(each[0]["command"])[2] == each[0]["input"]
    assert best["command"] is None


def test_a_name_like_a_flag_stays_a_name(cli, photo):
    row = cli("compare -t 30 --json --", save("-a.png", photo)).row
    assert cli("", *shlex.split(row["command"])[1:], "--json").row["segments"] == row["segments"]


def test_in_memory_a_command_is_python(photo):
    names = {"imgseg": imgseg, "image": photo, "mask": photo[..., 0] > 40}
    options = {"methods": ["qtd", "kmeans"], "k": np.array([3]), "space": "lab", "min_block": 2}
    for row in imgseg.compare(photo, np.float32([20.1]), mask=names["mask"], **options):
        found = eval(row["command"], names)
        errors = np.abs(found.mean_image() - photo.astype(int))[names["mask"]]
        assert (found.n_segments, errors.max()) == (row["segments"], row["largest_error"])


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
    assert "a higher threshold may do better" in told


@pytest.mark.parametrize("line", ["-m qtd,kmeans -t 9 -k 2", "-m kmeans -k 2 --space rgb,lab"])
def test_nothing_wins_where_scores_do_not_compare(cli, scenes, line):
    assert not any(row["winner"] for row in cli(f"compare {line} --json", scenes).rows)
    assert "No overall winner" in cli(f"compare {line}", scenes).out


@pytest.mark.parametrize("key", RANKABLE)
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


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257), np.float32(1 / 256)])
def test_a_limit_finds_the_very_threshold(photo, scale):
    pixels = photo * scale
    every = imgseg.compare(pixels, (np.arange(256) + 0.5) * scale, silhouette=False)
    few = winner(imgseg.compare(pixels, [0], max_segments=1000, silhouette=False))
    assert few["segments"] == max(row["segments"] for row in every if row["segments"] <= 1000)
    close = winner(imgseg.compare(pixels, [0], min_psnr=30, silhouette=False))
    assert close["segments"] == min(row["segments"] for row in every if (row["psnr"] or 99) >= 30)
    assert len(few["setting"]) < 14


def test_a_limit_that_nothing_meets_is_said(cli, photo):
    line = "compare -t 20 --max-segments 9 --max-block 8 --no-silhouette"
    assert "No setting has at most 9 segments." in cli(line, save("a.png", photo)).out
    assert [row["winner"] for row in cli(f"{line} a.png --json").rows] == [False, False]


def test_each_image_of_a_folder_gets_its_own_threshold(cli, scenes):
    *each, mean, best = cli("compare -t 1 --max-segments 300 --json", "my $scenes").rows
    assert [row["segments"] <= 300 for row in each if row["winner"]] == [True, True]
    assert (mean["setting"], best["setting"]) == ("qtd -t 1", "qtd best per image")


@pytest.mark.parametrize("inputs", ["my $scenes", "my $scenes/it's flat.png"])
def test_python_takes_files_and_folders(cli, scenes, inputs):
    line = "compare -m qtd,kmeans -t 50 -k 4 --mask kept --scores boundaries --ignore 2 --json"
    printed = cli(line, inputs, "--truth", "true ones").rows
    options = {"methods": ["qtd", "kmeans"], "k": 4, "mask": "kept", "scores": "boundaries"}
    files = {"csv": "t.csv", "report": "r.html"}
    rows = imgseg.compare(Path(inputs), 50, truth="true ones", ignore=2, **options, **files)
    for ours, theirs in zip(rows, printed, strict=True):
        assert without(ours, "seconds", "command") == without(theirs, "seconds", "command")
        assert sorted((ours["command"] or "").split()) == sorted((theirs["command"] or "").split())
    assert len(Path("t.csv").read_text().splitlines()) == len(rows) + 1


def test_python_says_which_file_failed(cli, photo):
    save("in/a.png", photo)
    Path("in/b.png").write_text("text")
    rows = imgseg.compare("in", [20])
    assert (rows[1]["input"], set(rows[1]), rows[-1]["failed"]) == (
        str(Path("in/b.png")),
        {"input", "error"},
        1,
    )
    with pytest.raises(imgseg.InputError, match=r"b\.png"):
        imgseg.compare("in/b.png")
    with pytest.raises(imgseg.OptionError, match="both be paths"):
        imgseg.compare("in/a.png", truth=photo[..., 0])


@pytest.mark.parametrize("extra", ["", "--min-area 9"])
def test_inertia_is_the_squared_distance_to_the_centres(cli, photo, extra):
    row = cli(f"segment -m kmeans -k 5 {extra} --export none --json", save("a.png", photo)).row
    found = imgseg.kmeans(photo, 5)
    assert row["inertia"] == pytest.approx(((photo - found.centers[found.labels - 1]) ** 2).sum())


@pytest.mark.parametrize("limits", [{}, {"min_block": 4}, {"max_block": 1}, {"max_block": 8}])
@pytest.mark.parametrize("has_alpha", [False, True])
def test_many_thresholds_at_once_equal_each_alone(photo, limits, has_alpha):
    pixels = np.dstack([photo, photo[::-1, :, 0] & 0xC0]) * np.uint16(257) if has_alpha else photo
    thresholds = ["30%", 0, 7, 7.5, 256, "2%", "61%", 1e9]
    rows = imgseg.compare(pixels, thresholds, silhouette=False, **limits)
    for threshold, row in zip(thresholds, rows, strict=True):
        [alone] = imgseg.compare(pixels, [threshold], silhouette=False, **limits)
        assert without(row, "seconds", *SWEEP_KEYS) == without(alone, "seconds", *SWEEP_KEYS)


@pytest.mark.parametrize(
    ("psnr", "words"), [((20, 30, 32, 33), "gain little"), ((20, 24, 27, 30), "a better guide")]
)
def test_a_nearly_straight_curve_is_not_said_to_flatten(psnr, words):
    rows = [{"method": "qtd", "segments": 100 * n, "psnr": db} for n, db in enumerate(psnr, 1)]
    rank([Trial(Setting(QTD, {}), row) for row in rows], Goal())
    assert rows[1]["recommended"]
    assert words in rows[1]["reason"]


def test_a_limit_adds_no_threshold_that_is_already_there_as_a_percentage():
    image = np.uint8([[0, 50, 200, 200]] * 2)
    rows = imgseg.compare(image, ["10%", "25%"], max_segments=2, silhouette=False)
    assert [row["threshold"] for row in rows] == [20, 50]
