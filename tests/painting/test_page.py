"""The page of `paint`, from end to end in Chromium."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

import imgseg
from scripts.browser import PROGRAM, chromium, drag, on_screen, wait_until_idle

HOSTILE = "<img src=x onerror=alert(1)> 'é' #1, no: =x"
RED, BLUE, WHITE = [200, 30, 30], [30, 30, 200], [255, 255, 255]


@pytest.fixture(scope="module")
def browser():
    if not PROGRAM:
        pytest.skip("no chromium on PATH")
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser, serve):
    """Fails the test if the page's script fails, or if it asks any other machine for anything."""
    tab, trouble = browser.new_page(viewport={"width": 900, "height": 560}, has_touch=True), []
    tab.on("pageerror", lambda error: trouble.append(error))
    tab.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    tab.on("request", lambda sent: "//127.0.0.1:" in sent.url or trouble.append(sent.url))
    yield tab
    tab.close()
    assert trouble == []


def visit(page, url, mode=None):
    page.goto(url)
    wait_until_idle(page)
    if mode:
        page.get_by_text(mode, exact=True).click()
        wait_until_idle(page)


def colour_at(page, x, y):
    """The colour in which the page shows a pixel of the picture."""
    wait_until_idle(page)
    return page.evaluate(
        """async ([x, y]) => {
          await new Promise(requestAnimationFrame);
          const { left, top } = easel.pane.getBoundingClientRect();
          const { data } = byId("scene").getContext("2d").getImageData(x - left, y - top, 1, 1);
          return [...data].slice(0, 3);
        }""",
        on_screen(page, x, y),
    )


def show_on_white(page):
    page.check("#plain")
    page.fill("#fade", "0")


def wait_until(page, condition):
    """The oldest Playwright polls with `eval`, which the page's security policy forbids."""
    for _ in range(1500):
        if page.evaluate(f"Boolean({condition})"):
            return
        page.wait_for_timeout(20)
    pytest.fail(f"never true: {condition}")


def test_a_cutout_follows_each_gesture_and_is_saved_as_the_command_would(page, serve, squares, cli):
    original = Path("in/a.png").read_bytes()
    visit(page, serve("in"))
    expect(page.locator("#advice")).to_contain_text("drag a box")
    show_on_white(page)
    drag(page, (5, 15), (55, 65))
    assert [colour_at(page, 20, 50), colour_at(page, 100, 50)] == [RED, WHITE]
    drag(page, (75, 25), (105, 25), (105, 55))  # This lies outside the box, which therefore grows.
    drag(page, (15, 25), (45, 25), (45, 55), button="right")
    assert [colour_at(page, 20, 50), colour_at(page, 90, 40)] == [WHITE, BLUE]
    page.keyboard.press("Control+z")
    assert colour_at(page, 20, 50) == RED
    page.keyboard.press("Control+Shift+z")
    assert colour_at(page, 20, 50) == WHITE

    page.uncheck("#plain")
    box = ",".join(map(str, page.evaluate("sheet.box")))
    page.keyboard.press("Control+s")
    expect(page.locator("#picture")).to_have_value("1", timeout=60_000)
    assert cli(f"cutout in/a.png --box {box} --markers out/hints/a.png -o same.png").status == 0
    assert Path("out/a.cutout.png").read_bytes() == Path("same.png").read_bytes()
    assert Path("in/a.png").read_bytes() == original


def test_classes_are_learned_shown_saved_and_resumed(page, serve, squares, cli):
    visit(page, serve("in"), "Classes")
    expect(page.locator("#advice")).to_contain_text("Choose a class")
    page.fill("#class-1 [type=text]", HOSTILE)
    page.keyboard.press("Enter")
    drag(page, (15, 25), (45, 55), (15, 55))
    wait_until_idle(page)
    expect(page.locator("#advice")).to_contain_text(HOSTILE)
    page.keyboard.press("2")
    drag(page, (5, 5), (60, 10), (60, 70), (90, 40), (110, 70))
    wait_until_idle(page)
    shown = page.locator("#class-1 output").inner_text()
    assert colour_at(page, 40, 30) != RED
    page.fill("#fade", "0")
    assert colour_at(page, 40, 30) == RED

    page.click("#save")
    expect(page.locator("#outcome")).to_contain_text("model.npz", timeout=60_000)
    assert cli("", *shlex.split(page.inner_text("#command"))[1:]).status == 0
    labels = np.asarray(imgseg.read_labels("out/a.labels.png"))
    assert (labels[40, 30], labels[40, 90]) == (1, 2)
    assert shown == f"{(labels == 1).mean():.1%}"
    assert imgseg.read_model("out/model.npz").names == {1: HOSTILE, 2: "class 2"}
    trained = cli("train in --markers out/scribbles --names out/names.yaml --steps 1 -o m.npz")
    assert trained.status == 0, trained.err

    visit(page, serve("in"))  # A new server opens the same mode, and learns the strokes again.
    expect(page.locator("#class-1 [type=text]")).to_have_value(HOSTILE)
    expect(page.locator("#class-1 output")).to_contain_text("%")


def test_a_reload_and_a_new_server_resume_with_the_marks(page, serve, squares):
    visit(page, serve("in"))
    page.keyboard.press("n")
    wait_until_idle(page)
    drag(page, (5, 15), (55, 65))
    drag(page, (30, 40))
    green = colour_at(page, 30, 40)
    assert green[1] > 150 > green[0]
    for reopen in (page.reload, lambda: page.goto(serve("in"))):
        reopen()
        wait_until_idle(page)
        assert colour_at(page, 30, 40) == green
        assert page.evaluate("[state.index, sheet.box]") == [1, [5, 15, 56, 66]]


def test_strokes_wait_for_a_server_that_is_away(page, serve, squares):
    visit(page, serve("in"), "Classes")
    page.route("**/*", lambda route: route.abort())
    drag(page, (30, 40))
    drag(page, (90, 40))
    expect(page.locator("#advice")).to_contain_text("last 2 changes")
    page.unroute("**/*")
    wait_until(page, "server.unsent === 0")
    assert imgseg.read_markers("out/scribbles/a.png")[40, [30, 60, 90]].tolist() == [1, 0, 1]


def test_one_finger_paints_two_zoom_and_a_pen_takes_over(page, serve, squares):
    visit(page, serve("in"), "Classes")
    send = page.context.new_cdp_session(page).send

    def touch(*frames):
        places = [[on_screen(page, *point) for point in frame] for frame in frames]
        for at, frame in enumerate([*places, []]):
            points = [{"x": x, "y": y, "id": n} for n, (x, y) in enumerate(frame)]
            kind = "touchEnd" if not frame else "touchMove" if at else "touchStart"
            send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    touch([(20, 10)], [(40, 10)])
    x, y = on_screen(page, 60, 70)
    for kind in ("mousePressed", "mouseReleased"):
        pen = {"x": x, "y": y, "button": "left", "pointerType": "pen"}
        send("Input.dispatchMouseEvent", {"type": kind, **pen})
    touch([(100, 10)], [(110, 10)])  # This is now a resting hand.
    wait_until_idle(page)
    marks = imgseg.read_markers("out/scribbles/a.png")
    assert (marks[10, 30], marks[70, 60], marks[10, 105]) == (1, 1, 0)

    page.reload()
    wait_until_idle(page)
    zoom = page.evaluate("easel.zoom")
    touch([(50, 40), (70, 40)], [(40, 40), (80, 40)])
    wait_until(page, f"easel.zoom > {1.5 * zoom}")
    wait_until_idle(page)
    assert np.array_equal(imgseg.read_markers("out/scribbles/a.png"), marks)


def test_zooming_reaches_single_pixels_of_a_large_16_bit_picture(page, serve):
    pixels = np.full((60, 3000), 1000, np.uint16)
    pixels[:, 1::2] = 3000
    name = f"{HOSTILE.replace(':', '')}.tif"
    imgseg.write_image(name, pixels)
    visit(page, serve(name), "Classes")
    expect(page.locator("#picture")).to_contain_text(name)
    page.evaluate("easel.move({ zoom: 16, x: 2000, y: 30 })")
    wait_until(page, "sheet.layers.photo.detail")
    assert [colour_at(page, x, 30) for x in (2000, 2001)] == [[0, 0, 0], WHITE]
    drag(page, (2001, 30))
    wait_until_idle(page)
    assert np.argwhere(imgseg.read_markers(next(Path("out/scribbles").iterdir()))).tolist() == [
        [30, 2001]
    ]


def test_a_browser_needs_the_token_and_another_site_sees_nothing(page, serve, squares):
    url = serve("in")
    root, photo = url.rsplit("/", 2)[0], f"{url}pictures/0/cutout/photo?x0=0&y0=0&x1=9&y1=9&step=1"
    assert page.goto(root).status == 403
    load = """(src) => Object.assign(new Image(), { src }).decode().then(() => true, () => false)"""
    tab = page.context.browser.new_page()
    tab.route("**/site", lambda route: route.fulfill(body="a page", content_type="text/html"))
    # Under its other name, the server's address is another origin.
    for origin, is_shown in ((root, True), (root.replace("127.0.0.1", "localhost"), False)):
        tab.goto(f"{origin}/site")
        assert tab.evaluate(load, photo) == is_shown
    tab.close()
