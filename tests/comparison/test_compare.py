"""`compare` as a command and as a function, on images, files and folders."""

import csv
from pathlib import Path

import numpy as np
import pytest

import imgseg
from tests.helpers import files_under, save

HOSTILE = "=1+1 <script>alert(1)<&> [red]$x^$.png"
SWEEP_KEYS = ("setting", "recommended", "reason", "winner", "command")


def without(row, *keys):
    return {key: value for key, value in row.items() if key not in keys}


def test_each_row_equals_segment_and_the_library(cli, scenes):
    picture, mask = scenes, "true ones/it's noisy.png"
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
        *("--loss 5", "--rank-by quality", "-m palette,qtd", "-m palette -t 8", "-m palette -k 1"),
        *("-m palette -k auto", "-m palette --loss x", "-m palette --max-segments 9"),
        *("-m palette --truth masks", "-m palette --rank-by silhouette"),
    ],
)
def test_mistakes_stop_it_before_any_work(cli, arguments, photo):
    save("masks/other.png", photo)
    ran = cli(f"compare {arguments}", save("a.png", photo))
    assert ran.refused(2)
    assert (ran.out, files_under(".")) == ("", ["a.png", "masks/other.png"])


def test_the_table_gives_the_pixels_per_block(cli, photo):
    save("in/a.png", photo), save("in/b.png", photo[:40]), save("kept.png", photo[..., 0] > 90)
    blocks = [imgseg.quadtree(pixels, 60).n_segments for pixels in (photo, photo[:40])]
    masked = imgseg.segment(photo, "qtd", threshold=60, mask=photo[..., 0] > 90)
    for inputs, wanted in (
        ("in/a.png", photo[..., 0].size / blocks[0]),
        ("in/a.png --mask kept.png", np.count_nonzero(masked.labels) / masked.n_segments),
        ("in", (photo[..., 0].size + photo[:40, :, 0].size) / sum(blocks)),
    ):
        lines = cli(f"compare {inputs} -t 60 --no-silhouette").out.splitlines()
        [row] = [line.split() for line in lines if line.startswith("qtd -t 60")]
        assert row[5] == f"{wanted:.1f}"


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


def test_the_table_cannot_replace_the_list_of_classes(cli, photo):
    save("a.png", photo[..., 0])
    Path("names.csv").write_text("rock\n")
    line = "compare a.png --truth a.png --names names.csv --csv names.csv"
    assert cli(line).refused(2, "names.csv is read by this run")
    with pytest.raises(imgseg.OptionError, match="is read by this run"):
        imgseg.compare("a.png", truth="a.png", names="names.csv", csv="names.csv")
