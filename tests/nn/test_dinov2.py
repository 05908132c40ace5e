import hashlib
import sys
from pathlib import Path

import huggingface_hub.constants
import numpy as np
import pytest
import safetensors.numpy
from scipy.special import ndtr
from threadpoolctl import threadpool_info, threadpool_limits

from imgseg.nn import dinov2 as transformer
from imgseg.nn.dinov2 import one_blas_thread


def test_the_forward_pass_equals_the_reference_implementation(dinov2, monkeypatch):
    monkeypatch.setattr(transformer, "_TOKENS_AT_ONCE", 12)
    stored = np.load(Path(__file__).with_name("references") / "dinov2.npz")
    rgb = stored["inputs"] / np.float32(255)
    found = transformer.run_transformer(dinov2, rgb, (6, 12))
    assert found.shape == (2, 5, 6, 384)
    assert found.reshape(2, 30, -1)[..., ::8] == pytest.approx(stored["outputs"], abs=2e-3)


def test_gelu_against_scipy():
    values = np.concatenate([np.linspace(-9, 9, 999), [-1e4, 1e4]]).astype(np.float32)
    wanted = values * ndtr(values.astype(float))
    transformer._gelu(values)
    assert values == pytest.approx(wanted, abs=1e-5)


def test_the_callers_blas_threads_come_back():
    def counts():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        before = counts()
        with one_blas_thread():
            with one_blas_thread():
                pass
            assert counts() <= {1}
        assert counts() == before


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """Hides every copy of the model, and returns the folder that is Hugging Face's cache."""
    monkeypatch.delenv(transformer.FOLDER_VARIABLE, raising=False)
    monkeypatch.setattr(transformer, "_load", transformer._load.__wrapped__)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    return tmp_path


def test_a_cached_model_or_a_folder_needs_no_network(empty_cache, monkeypatch):
    """A tiny file stands in for the model, in the layout of Hugging Face's cache."""
    repository = empty_cache / f"models--{transformer.MODEL.replace('/', '--')}"
    folder, commit = repository / "snapshots" / ("0" * 40), repository / "refs" / "main"
    folder.mkdir(parents=True), commit.parent.mkdir()
    commit.write_text(folder.name)
    content = safetensors.numpy.save({"weight": np.ones(3)})
    (folder / transformer.FILE).write_bytes(content)
    monkeypatch.setattr(transformer, "SHA256", hashlib.sha256(content).hexdigest())
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", None)

    assert list(transformer.load_transformer()) == ["weight"]
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", None)
    monkeypatch.setenv(transformer.FOLDER_VARIABLE, str(folder))
    assert list(transformer.load_transformer()) == ["weight"]


@pytest.mark.parametrize(("content", "cause"), [(None, "cannot read"), (b"{}", "another model")])
def test_a_wrong_folder_is_one_line(content, cause, cli, images, tmp_path, monkeypatch):
    if content:
        (tmp_path / transformer.FILE).write_bytes(content)
    monkeypatch.setenv(transformer.FOLDER_VARIABLE, str(tmp_path))
    ran = cli("segment --linkage semantic -d out", images / "scenes")
    assert ran.refused(1, cause, transformer.FOLDER_VARIABLE)


def test_a_missing_extra_is_one_line(cli, images, monkeypatch):
    monkeypatch.setitem(sys.modules, "safetensors", None)
    ran = cli("segment --linkage semantic -d out", images / "scenes")
    assert ran.refused(2, "pip install 'imgseg[semantic]'")


@pytest.mark.usefixtures("empty_cache")
def test_offline_with_no_copy_is_one_line(cli, images):
    ran = cli("segment --linkage semantic -d out", images / "scenes")
    assert ran.refused(1, "online", transformer.FOLDER_VARIABLE)
