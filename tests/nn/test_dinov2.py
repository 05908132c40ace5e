import os
import shutil
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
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
def no_hub(dinov2, monkeypatch):
    """Forgets the loaded model, and makes any download fail."""

    def refuse(*_):
        raise ConnectionError("no network")

    transformer.load_transformer()  # So that the cache has it.
    transformer._load.cache_clear()
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)


@pytest.mark.skipif(
    transformer.FOLDER_VARIABLE in os.environ, reason="the model is not from the hub"
)
def test_a_cached_model_or_a_folder_needs_no_network(no_hub, tmp_path, monkeypatch):
    names = transformer.load_transformer().keys()
    shutil.copy(
        huggingface_hub.try_to_load_from_cache(transformer.MODEL, transformer.FILE), tmp_path
    )
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", None)
    monkeypatch.setenv(transformer.FOLDER_VARIABLE, str(tmp_path))
    assert transformer.load_transformer().keys() == names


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


def test_offline_with_no_copy_is_one_line(images, tmp_path):
    offline = {
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_CACHE": str(tmp_path),
        transformer.FOLDER_VARIABLE: "",
    }
    command = [
        "-m",
        "imgseg",
        "segment",
        images / "scenes",
        "--linkage",
        "semantic",
        "-d",
        tmp_path,
    ]
    ran = subprocess.run(
        [sys.executable, *command], env=os.environ | offline, capture_output=True, text=True
    )
    [line] = ran.stderr.splitlines()
    assert ran.returncode == 1
    assert "online" in line
    assert transformer.FOLDER_VARIABLE in line
