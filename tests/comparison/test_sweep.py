"""The settings of a sweep, the search for a threshold, and each row's command."""

import shlex

import numpy as np
import pytest

import imgseg
from tests.helpers import save

SWEEP_KEYS = ("setting", "recommended", "reason", "winner", "command")


def without(row, *keys):
    return {key: value for key, value in row.items() if key not in keys}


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


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257), np.float32(1 / 256)])
def test_a_limit_finds_the_very_threshold(photo, scale):
    pixels = photo * scale
    every = imgseg.compare(pixels, (np.arange(256) + 0.5) * scale, silhouette=False)
    few = winner(imgseg.compare(pixels, [0], max_segments=1000, silhouette=False))
    assert few["segments"] == max(row["segments"] for row in every if row["segments"] <= 1000)
    close = winner(imgseg.compare(pixels, [0], min_psnr=30, silhouette=False))
    assert close["segments"] == min(row["segments"] for row in every if (row["psnr"] or 99) >= 30)
    assert len(few["setting"]) < 14


def test_each_image_of_a_folder_gets_its_own_threshold(cli, scenes):
    *each, mean, best = cli("compare -t 1 --max-segments 300 --json", "my $scenes").rows
    assert [row["segments"] <= 300 for row in each if row["winner"]] == [True, True]
    assert (mean["setting"], best["setting"]) == ("qtd -t 1", "qtd best per image")


@pytest.mark.parametrize("limits", [{}, {"min_block": 4}, {"max_block": 1}, {"max_block": 8}])
@pytest.mark.parametrize("has_alpha", [False, True])
def test_many_thresholds_at_once_equal_each_alone(photo, limits, has_alpha):
    pixels = np.dstack([photo, photo[::-1, :, 0] & 0xC0]) * np.uint16(257) if has_alpha else photo
    thresholds = ["30%", 0, 7, 7.5, 256, "2%", "61%", 1e9]
    rows = imgseg.compare(pixels, thresholds, silhouette=False, **limits)
    for threshold, row in zip(thresholds, rows, strict=True):
        [alone] = imgseg.compare(pixels, [threshold], silhouette=False, **limits)
        assert without(row, "seconds", *SWEEP_KEYS) == without(alone, "seconds", *SWEEP_KEYS)


def test_a_limit_adds_no_threshold_that_is_already_there_as_a_percentage():
    image = np.uint8([[0, 50, 200, 200]] * 2)
    rows = imgseg.compare(image, ["10%", "25%"], max_segments=2, silhouette=False)
    assert [row["threshold"] for row in rows] == [20, 50]
