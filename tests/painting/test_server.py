"""What the server of `paint` refuses, and what it keeps on disk."""

import http.client
import io
import json
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import PIL.Image
import pytest

import imgseg
from imgseg.painting.workspace import Workspace

CLICK = {"action": "stroke", "points": [[30, 40]], "width": 5, "number": 1}


def ask(url, body=None, **headers):
    """Returns the status and the content of the answer. A request with a body is a POST."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc)
    content = None if body is None else json.dumps(body)
    headers = {"Content-Type": "application/json", **headers}
    connection.request(
        "GET" if body is None else "POST", url.split(parts.netloc)[1], content, headers
    )
    response = connection.getresponse()
    answer = response.status, response.read()
    connection.close()
    return answer


def test_only_its_own_page_with_the_token_is_answered(serve, squares):
    url = serve("in")
    host, sheet = urlsplit(url).netloc, f"{url}pictures/0/cutout"
    for headers in (
        {"Host": "rebound.example"},
        {"Host": "127.0.0.1.rebound.example"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ):
        assert ask(sheet, CLICK, **headers)[0] == ask(url, **headers)[0] == 403
    for start in ("", "/wrong", "/%C3%A9"):
        assert ask(f"http://{host}{start}/pictures/0/cutout", CLICK)[0] == 403
    assert not Path("out").exists()
    assert ask(sheet, CLICK, Origin=f"http://{host}")[0] == 200
    assert urlsplit(serve("in")).path != urlsplit(url).path


def test_only_the_given_pictures_and_the_page_are_served(serve, squares):
    url = serve("in/a.png")
    assert ask(f"{url}assets/viewer.js")[0] == 200
    for path in ("pictures/1/cutout", "pictures/-1/cutout", "assets/page.py", "assets/../in/b.png"):
        assert ask(url + path)[0] == 404


def test_malformed_and_oversized_requests_change_nothing(serve, squares):
    sheet = f"{serve('in')}pictures/0/cutout"
    for body in (
        [],
        CLICK | {"number": 3},
        CLICK | {"width": float("nan")},
        CLICK | {"width": "wide"},
        CLICK | {"points": []},
        CLICK | {"points": [[1e30, 0]]},
        CLICK | {"points": [[1, 2, 3]]},
        {"action": "box", "box": [500, 500, 600, 600]},
    ):
        assert ask(sheet, body)[0] in (400, 422), body
    assert ask(sheet, CLICK, **{"Content-Length": str(2 << 20)})[0] == 413
    assert ask(sheet, CLICK, **{"Content-Type": "text/plain"})[0] == 415
    assert ask(f"{sheet}/photo?x0=0&y0=0&x1=9999&y1=9&step=1")[0] == 400
    assert not Path("out").exists()
    assert ask(sheet, CLICK | {"points": [[-50, -50]]})[0] == 200
    assert not Path("out/hints").exists()


def test_a_killed_server_has_lost_no_stroke(cli, squares):
    command = [sys.executable, "-m", "imgseg", "paint", "in", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            assert urlsplit(url).hostname == "127.0.0.1"
            assert ask(f"{url}pictures/1/cutout", CLICK)[0] == 200
            assert cli(f"paint in --port {urlsplit(url).port}").refused(2, "is taken")
        finally:
            process.kill()
    assert imgseg.read_markers("painted/hints/b.png", sides=True)[40, 30] == 1
    assert Workspace(["in"], "painted").last_place() == (1, "cutout")


def test_the_preview_of_a_large_picture_shows_what_is_saved(serve, astronaut, cli):
    PIL.Image.fromarray(astronaut).resize((901, 803)).save("a.png")
    sheet = f"{serve('a.png')}pictures/0/cutout"
    ask(sheet, {"action": "box", "box": [250, 20, 550, 400]})
    _, png = ask(f"{sheet}/result?x0=0&y0=0&x1=901&y1=803&step=2")
    preview = np.asarray(PIL.Image.open(io.BytesIO(png)).convert("RGBA"))[..., 3] > 127
    mask = imgseg.cutout("a.png", (250, 20, 550, 400))[::2, ::2]
    assert (preview & mask).sum() / (preview | mask).sum() > 0.96
    assert ask(f"{sheet}/result", {"crop": True, "background": "#102030"})[0] == 200
    cli("cutout a.png --box 250,20,550,400 --crop --background #102030 -o same.png")
    assert Path("out/a.cutout.png").read_bytes() == Path("same.png").read_bytes()


def test_a_new_box_erases_the_keeps_outside_it_until_it_is_undone(serve, squares):
    sheet = f"{serve('in')}pictures/0/cutout"
    ask(sheet, CLICK)
    ask(sheet, {"action": "box", "box": [60, 10, 120, 70]})
    assert not imgseg.read_markers("out/hints/a.png").any()
    assert json.loads(ask(sheet, {"action": "undo"})[1])["box"] is None
    assert imgseg.read_markers("out/hints/a.png")[40, 30] == 1


def test_scribbles_from_elsewhere_are_continued_or_left_alone(serve, squares):
    marks = np.zeros((80, 120), np.uint8)
    marks[:5] = 7
    imgseg.write_labels("out/scribbles/a.png", marks)
    imgseg.write_labels("out/scribbles/b.png", marks[:9])
    misfit, url = Path("out/scribbles/b.png").read_bytes(), serve("in")
    assert ask(f"{url}pictures/0/classes", CLICK)[0] == 200
    assert imgseg.read_markers("out/scribbles/a.png")[[0, 40], 30].tolist() == [7, 1]
    status, message = ask(f"{url}pictures/1/classes", CLICK)
    assert status == 422 and b"b.png" in message
    assert Path("out/scribbles/b.png").read_bytes() == misfit


def test_names_keep_their_numbers_between_runs(squares):
    Path("names.txt").write_text("background\nleaf\nstem\n")
    workspace = Workspace(["in"], "out", "names.txt")
    assert workspace.names == {1: "leaf", 2: "stem", 3: "background"}
    workspace.rename({2: "007", 5: "no"})
    for wrong in ({1: "no"}, {1: " "}, {0: "zero"}, {1: "a\nb"}):
        with pytest.raises(imgseg.InputError):
            workspace.rename(wrong)
    assert Workspace(["in"], "out").names == {1: "leaf", 2: "007", 3: "background", 5: "no"}


def test_its_own_files_are_never_taken_for_pictures(squares):
    imgseg.write_labels("in/scribbles/a.png", np.ones((80, 120), np.uint8))
    imgseg.write_image("in/a.cutout.png", squares)
    assert [each.job.relative for each in Workspace(["in"], "in").pictures] == ["a.png", "b.png"]
    with pytest.raises(imgseg.OptionError, match="would be replaced"):
        Workspace(["in/scribbles/a.png"], "in")


def test_the_command_refuses_in_one_line(cli, squares, monkeypatch):
    assert cli("paint missing.png").refused(1, "missing.png", "no such file")
    assert cli("paint -").refused(2, "standard input")
    assert cli("paint in -d in/a.png").refused(1, "cannot write")
    monkeypatch.setattr("imgseg.runtime.errors.find_spec", lambda name: None)
    assert cli("paint in").refused(2, "imgseg[paint]")
