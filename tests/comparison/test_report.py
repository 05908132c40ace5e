"""The pages of `compare --report`, in Chromium."""

import base64
import io
import json
import shlex
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from playwright.sync_api import expect

import imgseg
from imgseg.comparison.report import folder, image
from scripts.browser import PROGRAM, chromium, opened
from tests.helpers import save

HOSTILE = "<img src=x onerror=alert(1)><!--<script> 'é'.png"
# What the page has for each pixel of the result on show.
EVERY_PIXEL = """() => {
  const labels = [], means = [], { width, height, channels } = picture;
  for (let y = 0; y < height; y++) for (let x = 0; x < width; x++) {
    const at = result.segmentAt(x, y) * channels;
    labels.push(result.labelAt(x, y));
    means.push(...result.means.subarray(at, at + channels));
  }
  const { segments, psnr, largestError } = result;
  return JSON.stringify({ labels, means, segments, psnr, largestError });
}"""


@pytest.fixture(scope="module")
def browser():
    if not PROGRAM:
        pytest.skip("no chromium on PATH")
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page(offline=True, permissions=["clipboard-read", "clipboard-write"])


@pytest.fixture
def page(tab, cli):
    """Fails the test if a page complains, or asks for anything but itself."""
    trouble = []

    def complain(what):
        trouble.append(what)

    def check(request):
        if not request.url.startswith(("data:", "blob:")) and not request.url.endswith(".html"):
            trouble.append(request.url)

    listeners = {"console": complain, "pageerror": complain, "dialog": complain, "request": check}
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.set_viewport_size({"width": 1000, "height": 600})
    yield tab
    tab.goto("about:blank")
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert trouble == []


def assert_shows(page, wanted, step=1):
    shown = json.loads(page.evaluate(EVERY_PIXEL))
    labels, valid = wanted.labels[::step, ::step], wanted.image.valid
    assert shown["labels"] == labels.ravel().tolist()
    means = np.reshape(shown["means"], (*labels.shape, -1))
    kept = slice(None) if valid is None else valid[::step, ::step]
    expected = wanted.mean_image()[::step, ::step].reshape(means.shape)
    np.testing.assert_allclose(means[kept], expected[kept], rtol=2e-7)
    return shown


def with_holes(photo):
    pixels = photo[..., 0] * np.float32(3.7) - 400
    pixels[:17, 30:65], pixels[41, ::3] = np.nan, np.nan
    return pixels


KINDS = {
    "photo": (lambda photo: photo, {}),
    "limited blocks": (lambda photo: photo, {"min_block": 2, "max_block": 8}),
    "few colours": (lambda photo: photo & 0xC0, {}),
    "alpha": (lambda photo: np.dstack([photo, photo[::-1, :, 0] & 0xC0]), {}),
    "five deep bands": (lambda photo: np.dstack([photo, photo[::-1, :, :2]]) * np.uint16(9), {}),
    "signed": (lambda photo: photo[..., 1].astype(np.int64) - 99, {}),
    "unit floats": (lambda photo: (photo / 255).astype(np.float32), {}),
    "floats with holes": (with_holes, {}),
    "one row": (lambda photo: photo[:1] > 99, {}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_page_finds_the_blocks_that_segment_does(page, photo, kind):
    make, limits = KINDS[kind]
    pixels = make(photo)
    rows = imgseg.compare(pixels, ["20%"], silhouette=False, report="r.html", **limits)
    opened(page, "r.html")
    for threshold in ("20%", "7.5%", 0, 0.4 * rows[0]["threshold"], 1e6):
        if threshold != "20%":
            page.locator("#threshold").fill(str(threshold))
        shown = assert_shows(page, imgseg.quadtree(pixels, threshold, **limits))
        [row] = imgseg.compare(pixels, [threshold], silhouette=False, **limits)
        figures = [row["segments"], row["psnr"], row["largest_error"]]
        assert [shown["segments"], shown["psnr"], shown["largestError"]] == pytest.approx(figures)


def test_the_other_results_are_exact_too(page, photo):
    options = {"mask": photo[..., 2] > 30, "min_area": 3}
    methods = ["qtd", "kmeans", "merge", "objects"]
    rows = imgseg.compare(photo, [30], methods=methods, k=5, diameter=9, report="r.html", **options)
    opened(page, "r.html")
    for row in rows:
        page.get_by_role("radio", name=row["setting"]).check()
        expect(page.locator("#chosen")).to_have_text(row["setting"])
        assert_shows(page, eval(row["command"], {"imgseg": imgseg, "image": photo, **options}))
        assert page.locator("#silhouettes .band").count() == 5 * (row["method"] == "kmeans")


def test_the_screen_shows_every_pixel_as_it_is(page, photo):
    imgseg.compare(photo, [6], report="r.html")
    opened(page, "r.html")
    page.add_style_tag(content=".pane > :not(canvas) { opacity: 0 }")
    page.get_by_label("Full size").click()
    mean = imgseg.quadtree(photo, 6).mean_image()
    for wipe, wanted in (("0", mean), ("100", photo)):
        page.locator("#wipe").fill(wipe)
        box, corner = page.locator(".pane").bounding_box(), page.evaluate("viewer.corner")
        left, top = (int(box[axis] + 0.5) - corner[axis] for axis in "xy")
        clip = {"x": left, "y": top, "width": photo.shape[1], "height": photo.shape[0]}
        shot = PIL.Image.open(io.BytesIO(page.screenshot(clip=clip))).convert("RGB")
        assert np.array_equal(shot, wanted)


def test_the_keyboard_reaches_any_threshold_and_any_pixel(page, cli, photo):
    cli("compare -t 32,8 --min-block 2 --no-silhouette --report r.html", save(HOSTILE, photo))
    opened(page, "r.html")
    expect(page.locator("h1")).to_contain_text(HOSTILE)
    page.locator("tbody input:checked").press("ArrowUp")
    expect(page.locator("#chosen")).to_have_text("qtd -t 8")
    page.locator("#setting").press("ArrowRight")
    expect(page.locator("tr.current")).to_have_count(0)
    page.locator("#viewer .copy").press("Enter")
    expect(page.locator("#viewer .copy")).to_have_text("Copied")
    words = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    row = cli("", *words[1:], "--json", "--export", "labels", "--format", "npy").row
    assert row["threshold"] == 9
    expect(page.locator("#result-scores")).to_contain_text(
        f"{row['segments']:,} segments, PSNR {row['psnr']:.2f}"
    )
    page.locator(".pane").focus()
    for key in ["1", "+", *["ArrowRight", "ArrowDown"] * 4, "Shift+ArrowLeft"]:
        page.keyboard.press(key)
    value, label = " ".join(map(str, photo[77, 93])), np.load(row["outputs"][0])[77, 93]
    facts = f"x 93, y 77 · value {value} · segment {label} · block 7×6"
    expect(page.locator("#probe")).to_contain_text(facts)
    page.locator("#setting").press("End")
    expect(page.locator("#result-scores")).to_contain_text("1 segment,")


def test_it_opens_on_the_winner_beside_the_truth_and_survives_back(page, images):
    truth = images / "masks/noisy.png"
    options = {"methods": ["qtd", "kmeans"], "k": [2, 8], "truth": truth, "ignore": 2}
    imgseg.compare(images / "scenes/noisy.png", silhouette=False, report="r.html", **options)
    opened(page, "r.html")
    expect(page.locator("#chosen")).to_have_text("kmeans -k 8")
    shown = page.evaluate("Array.from(truth.labels, (number) => truth.names[number] ?? -1).join()")
    labels = imgseg.read_labels(truth).astype(int).ravel()
    assert shown == ",".join(map(str, np.where(labels == 2, -1, labels)))
    page.get_by_role("radio", name="qtd -t 48%").click()
    page.locator("#views").get_by_text("Error").click()
    Path("elsewhere.html").touch()
    page.goto(Path("elsewhere.html").resolve().as_uri())
    page.go_back()
    expect(page.locator("#chosen")).to_have_text("qtd -t 48%")
    expect(page.locator("tbody label:has(:checked)")).to_have_text("qtd -t 48%")
    expect(page.locator("#views :checked")).to_have_value("error")
    expect(page.locator("#legend")).to_be_visible()


@pytest.mark.parametrize("width", [360, 1280])
def test_the_picture_stays_in_view_and_nothing_overflows(page, photo, width):
    imgseg.compare(photo, range(2, 80, 2), silhouette=False, report="r.html")
    page.set_viewport_size({"width": width, "height": 640})
    opened(page, "r.html")
    page.locator("tbody tr").last.click()
    expect(page.locator("#chosen")).to_have_text("qtd -t 78")
    expect(page.locator(".pane")).to_be_in_viewport(ratio=0.99)
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_picture_that_is_too_large_says_what_is_reduced(page, photo, monkeypatch):
    monkeypatch.setattr(image, "MAX_PAGE_PIXELS", 7000)
    imgseg.compare(photo, [20], report="r.html")
    opened(page, "r.html")
    expect(page.locator("#viewer")).to_contain_text("one pixel in 3 each way")
    assert_shows(page, imgseg.quadtree(photo, 20), step=3)
    page.get_by_label("Full size").click()
    expect(page.locator("#zoom")).to_have_text("100%")
    assert page.evaluate("viewer.zoom * picture.width") == pytest.approx(photo.shape[1], abs=3)


def test_a_gallery_has_the_worst_first(page, cli, photo, monkeypatch):
    monkeypatch.setattr(folder, "MAX_CARDS", 3)
    for name, level in zip(("a.png", HOSTILE, "c.png", "d.png"), (130, 40, 200, 90), strict=True):
        save(f"in/{name}", photo)
        save(f"truths/{name}", (photo[..., 1] > level).astype(np.uint8))
    rows = cli("compare in --truth truths -m kmeans -k 2,6 --json --report r.html").rows
    each = [row for row in rows if "input" in row]
    best = max(each, key=lambda row: row["ari"])["input"]
    page.set_viewport_size({"width": 360, "height": 640})
    opened(page, "r.html")
    expect(page.locator("#images")).to_contain_text("the 3 worst of 4")
    assert page.locator("#charts figure").count() == 3
    for setting in ("kmeans -k 2", "kmeans -k 6"):
        page.locator("#shown").select_option(setting)
        kept = [row for row in each if row["setting"] == setting and row["input"] != best]
        kept.sort(key=lambda row: row["ari"])
        expect(page.locator(".card h3")).to_have_text([row["input"] for row in kept])
        results = f" -d results/kmeans-k-{setting[-1]}"
        expect(page.locator(".card code")).to_have_text([row["command"] + results for row in kept])
    page.get_by_label("Reverse").check()
    expect(page.locator(".card h3")).to_have_text([row["input"] for row in kept[::-1]])
    page.wait_for_function("all('.card img').filter((img) => img.naturalWidth === 95).length === 6")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_card_shows_its_errors_and_can_be_enlarged(page, cli, photo):
    spoilt = np.zeros_like(photo)
    spoilt[:, 48:] = photo[:, 48:]
    save("in/a.png", spoilt), save("in/b.png", np.zeros_like(photo))
    cli("compare in -t 200 --max-block 16 --report r.html")
    opened(page, "r.html")
    page.get_by_label("Enlarge in/a.png").click()
    shown = page.locator("dialog .result")
    assert shown.bounding_box()["width"] > 450

    def picture(view):
        page.locator("dialog").get_by_text(view, exact=True).first.click()
        data = base64.b64decode(shown.get_attribute("src").partition(",")[2])
        return np.asarray(PIL.Image.open(io.BytesIO(data))).astype(int)

    means = imgseg.quadtree(spoilt, 200, max_block=16).mean_image()
    assert np.abs(picture("Mean colours") - means).mean() < 3
    errors = picture("Error")
    assert errors[:, :40].mean() < 10 < 50 < errors[:, 48:].mean()
    page.get_by_role("button", name="Next").click()
    expect(page.locator("dialog h3")).to_have_text("in/b.png")
    page.keyboard.press("Escape")
    expect(page.get_by_label("Enlarge in/b.png")).to_be_focused()


def test_the_threshold_box_takes_a_percentage_and_gives_its_unit(page):
    imgseg.compare(np.uint8([[0, 200]] * 4), ["10%"], report="r.html")
    opened(page, "r.html")
    box = page.locator("#threshold")
    expect(box).to_have_value("10%")
    box.fill("")
    box.press_sequentially("20%")
    expect(page.locator("#unit")).to_have_text("= 40 levels")
    expect(page.locator("#command")).to_contain_text("threshold='20%'")
    box.fill("0.000012345678")
    assert box.evaluate("(box) => box.scrollWidth <= box.clientWidth")
    box.fill("1,5")
    expect(box).to_have_attribute("aria-invalid", "true")


def test_full_size_goes_to_the_place_that_was_clicked(page):
    imgseg.compare(np.zeros((1200, 1800), np.uint8), [9], silhouette=False, report="r.html")
    opened(page, "r.html")
    pane, bar = (page.locator(name).bounding_box() for name in (".pane", "#zoom-controls"))
    assert bar["y"] >= pane["y"] + pane["height"]
    page.mouse.click(pane["x"] + 0.3 * pane["width"], pane["y"] + 0.35 * pane["height"])
    clicked = page.evaluate("viewer.probe")
    page.get_by_label("Full size").click()
    assert page.evaluate("viewer.viewport") == {"zoom": 1, **clicked}
    assert clicked["x"] < 700


def test_copied_commands_work_one_after_another(page, cli, photo):
    cli("compare -t 8,20% --report r.html", save("a.png", photo))
    opened(page, "r.html")
    for setting in ("qtd -t 8", "qtd -t 20%", "qtd -t 8"):
        page.get_by_role("radio", name=setting).check()
        assert cli("", *shlex.split(page.locator("#command").inner_text())[1:]).status == 0
    assert len(list(Path("results").glob("*/a.labels.png"))) == 2


@pytest.mark.parametrize("size", [(1000, 600), (360, 740), (740, 360)])
def test_the_charts_and_the_settings_stay_in_place(page, photo, size):
    imgseg.compare(photo, [9, 30], methods=["qtd", "kmeans"], k=[2, 3], report="r.html")
    page.set_viewport_size({"width": size[0], "height": size[1]})
    opened(page, "r.html")
    assert page.locator(".pane").bounding_box()["height"] > 260
    point = page.locator("circle[data-row='3']").first
    point.evaluate("(point) => point.scrollIntoView({ block: 'end' })")
    before = point.bounding_box()
    point.click()
    expect(page.locator("#silhouettes .band")).to_have_count(3)
    after = point.bounding_box()
    assert [after["x"], after["y"]] == pytest.approx([before["x"], before["y"]], abs=2)

    setting = page.locator("tbody th").first
    left = setting.bounding_box()["x"]
    assert page.locator(".scroll").evaluate("(box) => (box.scrollLeft = 999, box.scrollLeft)") > 20
    assert setting.bounding_box()["x"] == pytest.approx(left, abs=1)


def test_the_disagreement_counts_what_the_scores_do(page, images):
    options = {"methods": "objects", "diameter": 64, "truth": images / "cells_mask.png"}
    [row] = imgseg.compare(images / "cells.png", silhouette=False, report="r.html", **options)
    opened(page, "r.html")
    true, matched = row["true_objects"], round(row["object_recall"] * row["true_objects"])
    expect(page.locator("#outcomes")).to_contain_text(f"{true} true objects: {matched} matched")
    shot = np.asarray(PIL.Image.open(io.BytesIO(page.locator(".pane").first.screenshot())))
    assert (shot[..., 0] > shot[..., 1].astype(int) + 100).mean() > 0.01  # Merged cells are red.


@pytest.mark.parametrize("has_alpha", [False, True])
def test_the_page_shows_the_pixels_of_each_compressed_file(page, photo, has_alpha):
    pixels = np.dstack([photo, photo[::-1, :, 0] | 0x3F]) if has_alpha else photo
    rows = imgseg.compare(pixels, methods="palette", k=[4, 256], loss=0, report="r.html")
    opened(page, "r.html")
    for row in rows:
        page.get_by_role("radio", name=row["setting"]).check()
        expect(page.locator("#result-scores")).to_contain_text(f"{row['bytes_out']:,} bytes")
        file = PIL.Image.open(io.BytesIO(imgseg.compress(pixels, row["k"], loss=0)))
        wanted = np.asarray(file.convert("RGBA" if has_alpha else "RGB"))
        assert json.loads(page.evaluate(EVERY_PIXEL))["means"] == wanted.ravel().tolist()
        assert page.evaluate("result.colours.some((colour) => colour >>> 24 < 255)") == has_alpha


def test_a_page_does_not_grow_with_the_thresholds(cli, images):
    picture = images / "astronaut.png"
    imgseg.compare(picture, range(100), silhouette=False, report="r.html")
    assert Path("r.html").stat().st_size < 2 * picture.stat().st_size
