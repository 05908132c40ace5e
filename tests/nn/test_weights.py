import json

import numpy as np
import pytest

from imgseg.nn.weights import (
    PRETRAINED,
    Layer,
    pack_layers,
    pretrained_weights,
    read_weights,
    unpack_layers,
    weights_digest,
    write_weights,
)

MODELS = sorted(path.stem for path in PRETRAINED.glob("*.npz"))


def card_of(model):
    return json.loads((PRETRAINED / f"{model}.json").read_bytes())


def test_layers_come_back_in_order_and_in_single_precision(tmp_path):
    layers = [Layer(np.full((2, 3), n, np.float16), np.full(3, -n, np.float16)) for n in range(12)]
    write_weights(tmp_path / "model.npz", pack_layers(layers, "net"))
    read = unpack_layers(read_weights(tmp_path / "model.npz"), "net")
    np.testing.assert_equal(read, layers)
    assert {array.dtype.name for layer in read for array in layer} == {"float32"}


def test_a_pickled_array_is_never_loaded(tmp_path):
    np.savez(tmp_path / "model.npz", names=np.array([{}], object))
    with pytest.raises(ValueError, match="pickle"):
        read_weights(tmp_path / "model.npz")


def test_the_digest_follows_the_values_and_not_their_order():
    a, b = np.zeros(2), np.ones(2)
    assert weights_digest({"a": a, "b": b}) == weights_digest({"b": b, "a": a})
    assert weights_digest({"a": a, "b": b}) != weights_digest({"a": b, "b": a})


@pytest.mark.parametrize("model", MODELS)
def test_every_shipped_model_is_small_and_has_a_full_card(model):
    card = card_of(model)
    assert all(card[key] for key in ("about", "data", "credit", "terms"))
    assert card["command"].startswith(f"python -m scripts.training {model}")
    assert "--seed" in card["command"]
    assert {"python", "numpy", "numba"} <= set(card["versions"])
    assert (PRETRAINED / f"{model}.npz").stat().st_size < 250_000


def test_cutout_goes_with_the_shipped_merge_weights():
    card, shipped = card_of("cutout"), weights_digest(pretrained_weights("merge"))
    known = card.get("checked_with", card["trained_on"])
    assert known == {"merge": shipped}, "merge.npz changed, so train cutout again"


def test_semantic_was_trained_on_the_shipped_unet():
    unet = pack_layers(unpack_layers(pretrained_weights("merge"), "unet"), "unet")
    assert card_of("semantic")["trained_on"] == {"merge.unet": weights_digest(unet)}
