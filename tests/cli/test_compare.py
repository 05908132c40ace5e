import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import imgseg
from imgseg.workflows.comparing import _knee
from tests.helpers import files_under, save

HOSTILE = "=1+1 <script>alert(1)<&> [red]$x^$.png"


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
        assert without(alone.row, "seconds") == without(
            row, "seconds", "setting", "recommended", "reason"
        )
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
    assert [without(row, "seconds") for row in library] == [
        without(row, "seconds", "input") for row in rows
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
    ("psnr", "knee"),
    [([20, 30, 32, 33, 34], 1), ([20, 25, 30, 31, 90], 2), ([20, 21, 25, 40, 90], 1)],
)
def test_the_knee_ignores_the_rise_to_an_exact_picture(psnr, knee):
    assert _knee([10, 20, 30, 40, 50], psnr) == knee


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
    ["-t 8,,16", "-t 8,x", "-k 3", "-m qtd,x", "--plot p.bmp", "--plot a.png", "--truth masks"],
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


def test_the_page_works_offline(cli, astronaut):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("no chromium on PATH")
    save(HOSTILE, np.tile(astronaut[::2], (1, 3, 1)))
    rows = cli("compare -t 8,32,96 --no-silhouette --json --report r.html", HOSTILE).rows
    trouble = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: trouble.append(what))
        page.on("request", lambda r: r.url.startswith(("data:", "file:")) or trouble.append(r.url))
        page.goto(Path("r.html").resolve().as_uri())
        expect(page.locator("h1")).to_contain_text(HOSTILE)
        slider, result, seen = page.locator("#setting"), page.locator("#result"), set()
        for key, row in zip(("Home", "ArrowRight", "ArrowRight"), rows, strict=True):
            slider.press(key)
            expect(page.locator("#figures")).to_contain_text(f"{row['segments']:,} segments")
            expect(page.locator("tr[aria-current]")).to_contain_text(row["setting"])
            seen.add(result.get_attribute("src"))
        for view in ("Outlines", "Error"):
            page.get_by_label(view).check()
            seen.add(result.get_attribute("src"))
        width = result.bounding_box()["width"]
        page.locator("#zoom").fill("2")
        assert result.bounding_box()["width"] == pytest.approx(4 * width, abs=2)
        page.locator("#frame").select_option("Full-size detail")
        seen.add(result.get_attribute("src"))
    assert (len(seen), trouble) == (6, [])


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
