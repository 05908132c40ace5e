import csv
import io
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile

import imgseg
from tests.helpers import GEOTAGS, files_under, halves, png_claiming, save


@pytest.fixture
def picture(cli, photo):
    return save("a.png", photo)


def test_by_default_it_scores_and_writes_labels_and_an_overlay(cli, picture, photo):
    row, wanted = cli("segment a.png -d out --json").row, imgseg.merge(photo)
    assert row["outputs"] == ["out/a.labels.png", "out/a.overlay.png"]
    assert np.array_equal(imgseg.read_labels("out/a.labels.png"), wanted)
    assert (row["method"], row["linkage"], row["segments"]) == (
        "merge",
        "learned",
        wanted.n_segments,
    )
    assert (row["silhouette"], row["silhouette_margin"]) == imgseg.silhouette(photo, wanted)
    changed = (imgseg.read_image("out/a.overlay.png").pixels != photo).any(axis=2)
    assert changed[:, :-1][np.diff(wanted.labels) != 0].all()
    assert changed.mean() < 0.6
    assert f"{row['psnr']:.2f}" in cli("segment a.png -d out").out


@pytest.mark.parametrize(
    ("flags", "shown"),
    [
        ("", ""),
        ("-t 9 --exact", "threshold silhouette"),
        ("--space lab", "silhouette"),
        ("--linkage ward", "silhouette"),
        ("-m qtd", "threshold silhouette"),
        ("-m kmeans", "silhouette"),
        ("-m objects", ""),
    ],
)
def test_the_table_has_only_the_columns_that_suit_the_method(cli, flags, shown):
    save("a.png", halves(0, 200))
    headings = cli(f"segment a.png --export none {flags}").out.splitlines()[0].split()
    assert [each for each in headings if each in ("threshold", "silhouette")] == shown.split()


def test_every_export(cli, picture, photo):
    assert cli("segment a.png -k 4 --export mean,regions,depth,dendrogram --format npy").status == 0
    wanted = imgseg.merge(photo, 4)
    assert np.array_equal(np.load("a.mean.npy"), wanted.mean_image())
    rows = list(csv.DictReader(Path("a.regions.csv").read_text().splitlines()))
    assert [int(row["area"]) for row in rows] == np.bincount(wanted.labels.flat)[1:].tolist()
    assert [float(row["mean_blue"]) for row in rows] == pytest.approx(wanted.centers[:, 2])
    leaves = imgseg.quadtree(photo, "5%").labels
    assert np.array_equal(
        np.load("a.depth.npy")[:64, :64] ** 2, np.bincount(leaves.flat)[leaves][:64, :64]
    )
    assert PIL.Image.open("a.dendrogram.png").width == 2000


def test_scores_against_a_truth_equal_those_of_score(cli, picture, photo):
    truth = halves(0, 1, side=100)[:78, :95].copy()
    truth[:9] = 255
    save("mask.png", truth)
    row = cli("segment a.png -m kmeans -k 3 --truth mask.png --ignore 255 -o l.tif --json").row
    wanted = imgseg.agreement(imgseg.kmeans(photo, 3), truth, ignore=255)._asdict()
    assert wanted.items() <= row.items()
    scored = cli("score l.tif --image a.png --truth mask.png --ignore 255 --json").row
    assert {key for key in scored if scored[key] != row[key]} == {"input", "seconds"}


def test_georeferencing_reaches_the_label_map(cli):
    tifffile.imwrite("map.tif", halves(1000, 3000, np.uint16), extratags=GEOTAGS)
    assert cli("segment map.tif --json").row["segments"] == 2
    with tifffile.TiffFile("map.labels.tif") as ours, tifffile.TiffFile("map.tif") as theirs:
        assert ours.geotiff_metadata == theirs.geotiff_metadata


def test_too_few_colours_get_a_notice(cli):
    save("flat.png", halves(7, 7))
    save("two.png", halves(0, 200))
    flat, two = cli("segment flat.png --json"), cli("segment two.png -k 5 --json")
    assert (flat.row["segments"], flat.row["silhouette"], flat.row["psnr"]) == (1, None, None)
    assert (two.row["segments"], "only 2 of 5" in two.err, "flat" in flat.err) == (2, True, True)


def test_standard_input_and_output(cli, picture, photo):
    ran = cli("segment - -m qtd -o -", stdin=picture.read_bytes())
    assert np.array_equal(imgseg.read_labels(ran.stdout), imgseg.quadtree(photo))
    assert "segments" in ran.err
    assert cli("segment - -m qtd", stdin=b"x").refused(2, "-o or -d")


@pytest.mark.parametrize("name", ["-dash.JPG", "é [red]$x$ (1).jpeg", "none"])
def test_names_print_as_they_are(cli, name, photo):
    save(name, photo, format="jpeg")
    ran = cli("segment -m qtd --", name)
    assert (ran.status, f"\n{name} " in ran.out) == (0, True)


def test_a_name_cannot_steer_the_terminal(cli):
    assert cli("segment", "a\x1b[2J\nb.png").refused(1, r"a\x1b[2J")


@pytest.mark.parametrize("content", [None, b"", b"text", png_claiming(100_000, 100_000)])
@pytest.mark.parametrize(
    "command", ["segment", "compare", "compress", "compress -m qtd", "palette", "decompress"]
)
def test_a_bad_file_is_one_line_and_no_output(cli, command, content):
    if content is not None:
        Path("bad.png").write_bytes(content)
    assert cli(f"{command} bad.png").refused(1, "bad.png: ")
    assert set(files_under(".")) <= {"bad.png"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("-m qtd -k 3", "-k has no effect"),
        ("-m kmeans -t 3", "-t has no effect"),
        ("-m qtd --linkage ward", "--linkage"),
        ("--seed 1", "--seed"),
        ("--ignore 1", "--truth"),
        ("--space lab --no-silhouette", "--space"),
        ("-m kmeans --distance cityblock", "euclidean"),
        ("-m kmeans --export depth", "depth"),
        ("-t fine", "threshold"),
        ("-k 0", "-k"),
        ("--min-block 3", "power of two"),
        ("--export labels,,mean", "empty item"),
        ("-o a.jpg", ".png"),
        ("--format jpg", "png"),
        ("-o x.png --export labels,mean", "-d"),
        ("-o x.png -d out", "only one"),
        ("-o a.png", "read by this run"),
        ("--truth nowhere", "nowhere"),
        ("--wrong", "--wrong"),
    ],
)
def test_wrong_usage_is_one_line_before_any_work(cli, picture, arguments, cause):
    assert cli(f"segment a.png {arguments}").refused(2, cause)
    assert files_under(".") == ["a.png"]


def test_a_mask_of_another_size(cli, picture):
    save("m.png", np.zeros((95, 78), np.uint8))
    assert cli("segment a.png --truth m.png").refused(1, "78×95", "95×78", "transposed")


def test_pngsuite_goes_through_segment_and_compress(cli, data):
    for command in ("segment", "compress"):
        summary = cli(f"{command} -d {command} --json", data / "pngsuite").rows[-1]
        assert (summary["done"], summary["failed"]) == (161, 0)
    for path in Path("compress").iterdir():
        assert (
            PIL.Image.open(io.BytesIO(path.read_bytes())).size
            == PIL.Image.open(data / "pngsuite" / path.name).size
        )


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P"])
def test_a_colour_is_ignored_however_the_mask_stores_it(cli, mode):
    mask = halves(0, 51)
    mask[:8] = 255
    PIL.Image.fromarray(mask).convert("RGB").convert(mode).save("mask.png")
    save("a.png", halves(0, 1))
    assert cli("score a.png --truth mask.png --json").row["ari"] < 0.8
    assert cli("score a.png --truth mask.png --ignore #ffffff --json").row["ari"] == 1


def test_every_value_to_ignore_counts(cli):
    mask = halves(1, 2)
    mask[:4], mask[4:8], mask[8:12] = 255, 0, 9
    save("mask.png", mask)
    line = f"score {save('a.png', halves(0, 1))} --truth mask.png --json --ignore 255 --ignore 0"
    assert cli(line).row["ari"] < 0.9
    assert cli(f"{line} --ignore #090909").row["ari"] == 1


def test_extreme_options_give_the_right_value(cli, picture, photo):
    assert cli("segment a.png -m qtd -t 1e308% --export none --json").row["segments"] == 1
    scores = [
        cli(f"segment a.png -m qtd -t 50% --export none --json --distance {name}").row["silhouette"]
        for name in ("chebyshev", "minkowski:1e18")
    ]
    assert scores[0] == scores[1]


def test_messages_name_flags_here_and_arguments_in_python(cli, picture):
    with pytest.raises(imgseg.InputError, match="`max_pixels`"):
        imgseg.read_image(picture, max_pixels=9)
    ran = cli("segment a.png --max-pixels 9 --json")
    assert ran.refused(1, " --max-pixels")
    assert ran.rows[0]["error"] in ran.err
    assert cli("segment a.png --min-area 0").refused(2, "--min-area must")
    assert cli("segment `k`.png").refused(1, "`k`.png")


def test_bands_are_picked_by_number_or_name(cli, picture, photo):
    for bands, picked in (("3,1", [2, 0]), ("Green", [1])):
        assert cli(f"segment a.png -m kmeans --bands {bands} -o l.npy --csv t.csv").status == 0
        wanted = imgseg.kmeans(photo[..., picked])
        assert np.array_equal(np.load("l.npy"), wanted)
        assert np.array_equal(imgseg.segment(photo, "kmeans", bands=bands.split(",")), wanted)
        assert "mean_red,mean_green,mean_blue" in Path("t.csv").read_text()
    for missing in ("0", "4", "nir"):
        assert cli(f"segment a.png --bands {missing}").refused(1, missing, "--bands", "1 to 3")


def test_a_mask_and_tidying_give_what_python_does(cli, picture, photo):
    mask = np.zeros(photo.shape[:2], np.uint8)
    mask[10:60, 20:] = 3
    save("masks/a.png", mask)
    line = "segment a.png -m kmeans --mask masks --connected --min-area 9 --json -o l.npy"
    wanted = imgseg.segment(photo, "kmeans", mask=mask, connected=True, min_area=9)
    assert cli(line).row["segments"] == wanted.n_segments > 8
    assert np.array_equal(np.load("l.npy"), wanted)
    assert np.array_equal(wanted.labels > 0, mask > 0)
    assert cli("segment a.png --mask", save("m.png", mask.T.copy())).refused(1, "the mask is 78×95")


def test_shared_centers_are_those_of_the_library(cli, photo):
    pictures = [photo, photo // 3, np.dstack([photo[::-1], np.full(photo.shape[:2], 255, "u1")])]
    for number, pixels in enumerate(pictures):
        save(f"in/{number}.png", pixels)
    Path("in/0 bad.png").write_text("broken")
    save("in/grey.png", photo[..., 0])
    ran = cli("segment in -m kmeans -k 5 --space lab --shared-centers -d out --json")
    assert [row.get("error", "")[:11] for row in ran.rows[1:-1]] == ["", "", "", "is a 1-band"]
    centers = imgseg.shared_centers(pictures, 5, space="lab")
    for number, pixels in enumerate(pictures):
        labels = imgseg.read_labels(f"out/{number}.labels.png")
        assert np.array_equal(labels, centers.predict(pixels))
        assert ran.rows[number + 1]["segments"] == len(np.unique(labels))
    assert ran.rows[2]["segments"] < ran.rows[2]["k"] == 5


def test_classes_that_min_area_clears_away_are_announced(cli):
    pixels = np.zeros((20, 20), np.uint8)
    pixels[:, 10:], pixels[2::4, 2] = 100, 250
    save("a.png", pixels)
    line = "segment a.png -m kmeans -k 3 --export none --no-silhouette"
    for shared in ("", "--shared-centers"):
        assert "--min-area leaves 2 of the 3 classes" in cli(f"{line} --min-area 2 {shared}").err
    pixels[2:4, 2] = 250
    save("a.png", pixels)
    assert not cli(f"{line} --min-area 2").err


def test_a_count_of_none_names_the_option_that_may_find_some(cli, random):
    save("a.png", random.integers(100, 104, (48, 48), np.uint8))
    line = "segment a.png -m objects --export none --no-silhouette --json"
    ran = cli(line)
    assert ran.row["segments"] == 0
    assert "no object was found" in ran.err
    assert "--diameter" in ran.err
    assert not cli(line, "--diameter", 20).err


@pytest.mark.parametrize("suffix", ["tif", "gif", "png"])
def test_the_frame_is_picked_from_every_file_that_has_frames(cli, suffix):
    def stack(name, frames):
        rest = [PIL.Image.fromarray(frame) for frame in frames[1:]]
        save(f"{name}.{suffix}", frames[0], save_all=True, append_images=rest, optimize=False)

    left, top = halves(1, 2), halves(1, 2).T.copy()
    stack("stack", [left * 100, top * 100])
    stack("masks", [left, top])
    stack("inside", [left * 0 + 1, top - 1])
    save("still.png", top)
    line = f"segment stack.{suffix} --frame 1 -d out --force --json"
    for truth in (f"masks.{suffix}", "still.png"):
        assert cli(f"{line} -m kmeans -k 2 --truth {truth}").row["ari"] == 1
        assert cli(f"{line} --markers {truth} --truth still.png").row["ari"] == 1
    assert cli(f"{line} -m qtd --mask inside.{suffix} --format png").status == 0
    assert np.array_equal(imgseg.read_labels("out/stack.labels.png") > 0, top == 2)

    for labels, truth in [(f"masks.{suffix}", "still.png"), ("still.png", f"masks.{suffix}")]:
        line = f"score {labels} --truth {truth} --json"
        assert cli(f"{line} --frame 1").row["ari"] == 1
        assert cli(f"{line} --frame 0").row["ari"] < 0.1
        assert "has no frame 2" in cli(f"{line} --frame 2").err
        assert "--frame N" in cli(line).err
    assert (
        cli(f"export inside.{suffix} --frame 1 --csv -").out.splitlines()[1].split(",")[2] == "512"
    )
    assert cli("score still.png --truth still.png --frame 1").refused(1, "has no frame 1")


@pytest.mark.parametrize("flags", ["--normalize zscore --no-silhouette", "--no-adjacent"])
def test_options_are_checked_against_the_linkage_that_runs(cli, flags):
    np.save("six.npy", halves([0] * 6, [90] * 6))
    np.save("three.npy", halves([0] * 3, [90] * 3))
    row = cli(f"segment six.npy {flags} --json").row
    assert (row["linkage"], row["segments"]) == ("ward", 2)
    for line in ("three.npy", "six.npy --bands 1,2,3 --force"):
        assert cli(f"segment {line} {flags}").refused(2, "learned linkage", "--linkage ward")
    mixed = cli(f"segment three.npy six.npy {flags} --force --json")
    assert (mixed.status, mixed.rows[-1]["done"]) == (1, 1)
    assert cli(f"segment six.npy {flags} --linkage learned").refused(2, "linkage")
    summary = cli(f"compare six.npy six.npy -m merge {flags} --json").rows
    assert all(flags.split()[0] in row["command"] for row in summary if row["command"])
