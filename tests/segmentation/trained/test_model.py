import io
import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import imgseg
from imgseg import InputError
from imgseg.nn import unet
from imgseg.runtime.notices import collect_notices
from imgseg.segmentation.trained.model_file import WORKING_SCALES

GOLDEN = Path(__file__).with_name("golden")  # These files are never written again.


def rewritten(model, description, arrays):
    """The model's file with some entries replaced, or left out if they are None."""
    stored = dict(np.load(io.BytesIO(model.encode())))
    text = json.dumps(json.loads(stored["model"].tobytes()) | description)
    stored |= {"model": np.frombuffer(text.encode(), np.uint8), **arrays}
    file = io.BytesIO()
    np.savez_compressed(file, **{name: a for name, a in stored.items() if a is not None})
    return file.getvalue()


@pytest.mark.parametrize("kind", ["classes", "objects"])
def test_a_stored_model_still_predicts_the_same(kind):
    model = imgseg.read_model(GOLDEN / f"v1-{kind}.npz")
    with np.load(GOLDEN / "v1-results.npz") as stored:
        found = model.predict(stored[f"{kind}.picture"])
        assert len(np.unique(found.labels)) >= 3
        assert (found.labels == stored[f"{kind}.labels"]).mean() > 0.999
        assert found.confidence.astype(int) == pytest.approx(stored[f"{kind}.confidence"], abs=3)
    assert model.names == ({1: "matrix", 2: "lamellae", 3: "pore"} if kind == "classes" else {})


def test_a_saved_model_is_the_same_model(model, alloy, tmp_path):
    model.save(tmp_path / "m.npz")
    read, picture = imgseg.read_model(tmp_path / "m.npz"), alloy("pictures")[2]
    assert (read.classes, read.names, read.training) == (model.classes, model.names, model.training)
    assert np.array_equal(read.predict(picture).confidence, model.predict(picture).confidence)
    assert np.array_equal(
        imgseg.segment(picture, "model", model=tmp_path / "m.npz"), model.predict(picture)
    )


@pytest.mark.parametrize("scale", [2, 4 / 3, 1, 2 / 3, 1 / 3])
def test_tiles_and_parts_give_the_labels_of_the_whole(model, alloy, monkeypatch, scale):
    model = replace(model, scale=scale)
    pixels = np.tile(alloy("pictures")[2], (1, 9))[:41, : 26 * model.grid + 5]
    whole = model.predict(pixels)
    levels, start = model.normalisation.levels_for(whole.image), 3 * model.grid
    part = model.predict_part(imgseg.Image(pixels[:, start:]), levels)
    assert (part.labels == whole.labels[:, start:])[:, model.margin :].mean() > 0.9995
    monkeypatch.setattr(unet, "_MAX_TILE_SIDE", 192)
    assert model.predict(pixels).confidence.astype(int) == pytest.approx(whole.confidence, abs=1)


@pytest.mark.parametrize("scale", WORKING_SCALES)
@pytest.mark.parametrize("kind", ["classes", "objects"])
def test_every_scale_gives_labels_of_the_pictures_size(kind, scale, random):
    model = replace(imgseg.read_model(GOLDEN / f"v1-{kind}.npz"), scale=scale)
    found = model.predict(random.integers(256, size=(37, 53, model.bands), dtype=np.uint8))
    assert found.labels.shape == found.confidence.shape == (37, 53)


def test_the_confidence_is_low_where_the_model_is_wrong(model, alloy):
    found = model.predict(alloy("pictures")[2])
    wrong = found.labels != alloy("classes")[2]
    assert found.confidence[wrong].mean() < found.confidence[~wrong].mean() - 15


def test_another_sample_type_is_stretched_to_match(model, alloy):
    picture = alloy("pictures")[2]
    with collect_notices() as notices:
        deep = model.predict(picture * np.uint16(16))
    assert (deep.labels == model.predict(picture).labels).mean() > 0.97
    assert "uint16" in notices[0]


def test_other_bands_are_refused(model, photo):
    with pytest.raises(InputError, match="trained on 1 band, but this picture has 3"):
        model.predict(photo)


@pytest.mark.parametrize(
    ("description", "arrays", "words"),
    [
        ({"format": 2}, {}, "upgrade imgseg"),
        ({"scale": 1e9}, {}, "scale"),
        ({"kind": None}, {}, "'kind'"),
        ({"classes": [{"number": 1}, {"number": 2}]}, {}, "its network"),
        ({"classes": [1, 2, 3]}, {}, "a class"),
        ({"bands": 3}, {}, "normalisation"),
        ({}, {"model": None}, "is not a model"),
        ({}, {"spreads": np.zeros(1)}, "normalisation"),
        ({}, {"centres": np.array([np.nan])}, "a number"),
        ({}, {"centres": np.array([{}])}, "an array"),
        ({}, {"unet.4.weights": np.zeros((48, 20, 3, 3))}, "its network"),
        ({}, {"unet.4.biases": None}, "damaged"),
        ({}, {"padding": np.zeros(20 << 20, np.uint8)}, "far more than any model"),
    ],
)
def test_a_wrong_file_is_refused(model, description, arrays, words):
    with pytest.raises(InputError, match=words):
        imgseg.read_model(rewritten(model, description, arrays))


def test_an_array_that_claims_to_be_huge_is_not_allocated():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive, archive.open("model.npy", "w") as member:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(InputError, match="an array"):
        imgseg.read_model(file.getvalue())


def test_damage_anywhere_gives_one_line_or_changes_nothing(random):
    data = (GOLDEN / "v1-classes.npz").read_bytes()
    wanted, refusals = imgseg.read_model(data).encode(), []
    for at in random.integers(len(data), size=60):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 0x55]) + data[at + 1 :]):
            try:
                assert imgseg.read_model(damaged).encode() == wanted
            except InputError as error:
                refusals.append(str(error))
    assert len(refusals) > 90
    assert not [text for text in refusals if "\n" in text or "report" in text]
