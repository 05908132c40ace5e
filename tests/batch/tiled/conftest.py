import pytest


@pytest.fixture(autouse=True)
def tiny_tiles(monkeypatch):
    monkeypatch.setattr("imgseg.batch.tiled.grid.TILE_SIDE", 16)
    monkeypatch.setattr("imgseg.batch.tiled.grid._MAX_PIXEL_BYTES", 64)
