"""A method is added in one place."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

import imgseg
from tests.helpers import files_under, save

WITH_TOY = """
import numpy as np
import imgseg
from imgseg.segmentation.pipeline import Method
from imgseg.segmentation.methods import METHODS
from imgseg.runtime.options import Option

def stripes(image, stripe_width):
    labels = np.indices((image.height, image.width), np.int32)[1] // stripe_width + 1
    return imgseg.Segmentation(image, labels, int(labels.max()))

width = Option("stripe_width", int, 19, "Of each stripe.", sweepable=True)
METHODS["toy"] = Method("toy", "stripes", stripes, [width], sweep={"stripe_width": (5, 19, 95)})

from imgseg.cli.main import run
import contextlib, io, json, sys
for line in sys.argv[1:]:
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(out):
        status = run(line.split())
    print(json.dumps([status, out.getvalue()]))
"""


def test_a_toy_method_runs_everywhere(cli, photo):
    for name in ("in/a.png", "in/deep/b.png"):
        save(name, photo)
    lines = [
        "segment in/a.png -m toy --stripe-width 48 -o two.png -q --json",
        "segment in -m toy -d out --csv all.csv -q",
        "compare in/a.png -m toy,qtd -t 30 --plot p.png -q --json",
        "segment in/a.png --stripe-width 3",
        "segment --help",
    ]
    ran = subprocess.run([sys.executable, "-c", WITH_TOY, *lines], capture_output=True, check=True)
    statuses, texts = zip(*map(json.loads, ran.stdout.splitlines()), strict=True)
    assert statuses == (0, 0, 0, 2, 0)
    assert json.loads(texts[0])["segments"] == 2
    assert np.array_equal(imgseg.read_labels("two.png")[0], np.arange(95) // 48 + 1)
    assert len(files_under("out")) == 4
    assert len(Path("all.csv").read_text().splitlines()) == 1 + 2 * 5
    rows = [json.loads(line) for line in texts[2].splitlines()]
    assert [(row["setting"], row["segments"]) for row in rows[:3]] == [
        (f"toy --stripe-width {width}", 95 // width) for width in (5, 19, 95)
    ]
    assert "--stripe-width has no effect here: it needs -m toy" in texts[3]
    assert "For toy: of each stripe. [default: 19]" in texts[4]
