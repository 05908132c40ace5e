import threading
from pathlib import Path

import numpy as np
import pytest

import imgseg
from imgseg.painting.server import PaintServer
from imgseg.painting.workspace import Workspace


@pytest.fixture
def squares(cli):
    """Writes in/a.png and in/b.png, each with a red and a blue square on a pale ground."""
    pixels = np.full((80, 120, 3), 230, np.uint8)
    pixels[20:60, 10:50], pixels[20:60, 70:110] = (200, 30, 30), (30, 30, 200)
    Path("in").mkdir()
    imgseg.write_image("in/a.png", pixels)
    imgseg.write_image("in/b.png", pixels[:, ::-1])
    return pixels


@pytest.fixture
def serve(cli):
    """Starts a server that writes to out/, after stopping the last one, and returns its address."""
    running = []

    def start(*inputs, names=None):
        if running:
            running.pop().close()
        running.append(PaintServer(Workspace(inputs, "out", names), steps=25))
        threading.Thread(target=running[0].serve, daemon=True).start()
        return running[0].url

    yield start
    if running:
        running.pop().close()
