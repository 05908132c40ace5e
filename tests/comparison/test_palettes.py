"""`compare -m palette`, whose rows are runs of `compress`."""

import io
import shlex
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import imgseg
from imgseg.metrics.ssimulacra2 import ssimulacra2, xyb_pyramid
from tests.helpers import save


def winner(rows):
    [row] = [row for row in rows if row["winner"]]
    return row


def test_each_command_writes_the_file_of_its_row(cli, photo):
    rows = cli("compare -m palette -k 8,64 --loss 0,42.5 --json", save("it's a.png", photo)).rows
    assert [(row["loss"], row["k"]) for row in rows] == [(0, 8), (0, 64), (42.5, 8), (42.5, 64)]
    for row in rows:
        again = cli("", *shlex.split(row["command"])[1:], "--json", "-o", "out.png").row
        assert Path("out.png").stat().st_size == row["bytes_out"]
        assert (again["psnr"], again["ratio"]) == (row["psnr"], row["ratio"])
    assert rows[0]["quality"] < rows[1]["quality"] < 100


def test_the_quality_is_the_ssimulacra2_of_the_file(photo):
    [row] = imgseg.compare(photo, methods="palette", k=16, loss=0)
    decoded = np.asarray(
        PIL.Image.open(io.BytesIO(imgseg.compress(photo, 16, loss=0))).convert("RGB")
    )
    index = np.arange(photo[..., 0].size, dtype=np.int32).reshape(photo.shape[:2])
    pyramids = [xyb_pyramid(pixels.reshape(-1, 3), index) for pixels in (photo, decoded)]
    assert row["quality"] == pytest.approx(ssimulacra2(*pyramids), abs=0.1)


def test_in_memory_a_command_is_python(photo):
    [row] = imgseg.compare(photo, methods="palette", k=np.int64(9), loss=5)
    assert len(eval(row["command"], {"imgseg": imgseg, "image": photo})) == row["bytes_out"]
    with pytest.raises(imgseg.OptionError, match="`mask` has no effect on palette"):
        imgseg.compare(photo, methods="palette", mask=photo[..., 0])
    with pytest.raises(imgseg.OptionError, match="`loss` is for palette"):
        imgseg.compare(photo, loss=5)


def test_it_recommends_the_smallest_file_that_is_good_enough(astronaut):
    photo = astronaut[:256, 100:356]  # Large enough for every scale of SSIMULACRA2.
    options = {"methods": "palette", "k": [2, 4, 128, 256], "loss": 0}
    rows = imgseg.compare(photo, **options)
    good = [row for row in rows if row["quality"] >= 70]
    assert 1 < len(good) < len(rows)
    assert winner(rows) is min(good, key=lambda row: row["bytes_out"])
    assert winner(imgseg.compare(photo, min_psnr=rows[1]["psnr"], **options))["k"] == 4
    poor = winner(imgseg.compare(photo, methods="palette", k=[2, 3], loss=0))
    assert poor["k"] == 3
    assert "closest" in poor["reason"]


def test_a_folder_gives_the_means_of_its_pngs(cli, photo):
    save("in/a.png", photo), save("in/b.png", photo[:40]), save("in/c.jpg", photo)
    line = "compare in -m palette -k 16 --loss 9 --json --plot p.svg --report r.html --csv t.csv"
    *each, mean, _ = cli(line).rows
    assert len(each) == 2
    for key in ("bytes_out", "quality"):
        assert mean[key] == pytest.approx(np.mean([row[key] for row in each]))
    total = cli("", *shlex.split(mean["command"])[1:], "--json", "-d", "out").rows[-1]
    assert total["ratio"] == pytest.approx(mean["ratio"])
    assert imgseg.compare("in", methods="palette", k=16, loss=9)[-2]["command"] == mean["command"]


def test_the_table_and_the_figure_have_bytes_and_both_scores(cli, photo):
    save("a.jpg", photo, quality=5)
    told = cli("compare a.jpg -m palette -k 64,256 --loss 0 --plot p.svg").out
    assert all(word in told.splitlines()[0] for word in ("bytes", "PSNR", "SSIMULACRA2"))
    assert "larger than the input" in told
    figure = Path("p.svg").read_text()
    assert all(f"<!-- {word} -->" in figure for word in ("bytes", "PSNR (dB)", "SSIMULACRA2"))


def test_an_animation_needs_a_frame(cli, images):
    line = ("compare -m palette -k 4 --loss 0 --json", images / "spinner.gif")
    assert "--frame" in cli(*line).err
    row = cli(*line, "--frame", "1").row
    again = cli("", *shlex.split(row["command"])[1:], "--json", "-d", "out").row
    assert again["bytes_out"] == row["bytes_out"]
