"""Gets the transformer's weights from the user's folder, or from Hugging Face and its cache."""

import hashlib
import os
import threading
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

from imgseg.nn.dinov2 import Weights
from imgseg.runtime.errors import InputError, OptionError

MODEL = "facebook/dinov2-small"
FOLDER_VARIABLE = "IMGSEG_SEMANTIC_MODEL"
FILE = "model.safetensors"
SHA256 = "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"
_EXTRA_MODULES = ("huggingface_hub", "safetensors", "threadpoolctl")

_loading = threading.Lock()  # Threads that start together share one download and one copy.


def load_transformer() -> Weights:
    """The weights, checked against their hash. Only a first use with no folder goes online."""
    if not all(map(find_spec, _EXTRA_MODULES)):
        raise OptionError("the semantic linkage needs an extra: pip install 'imgseg[semantic]'")
    with _loading:
        return _load(os.environ.get(FOLDER_VARIABLE, ""))


@lru_cache(maxsize=1)
def _load(folder: str) -> Weights:
    from safetensors.numpy import load_file

    path = Path(folder).expanduser() / FILE if folder else _download().resolve()
    remedy = (
        f"set {FOLDER_VARIABLE} to a folder with {FILE} of {MODEL}, or unset it to download that"
        if folder
        else "delete it to download it again"
    )
    try:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; {remedy}") from error
    if digest != SHA256:
        raise InputError(f"{path} is damaged, or is another model; {remedy}")
    return load_file(path)


def _download() -> Path:
    """The file in Hugging Face's cache. Its client shows the progress of a download."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(MODEL, FILE)
    try:
        return Path(cached if isinstance(cached, str) else hf_hub_download(MODEL, FILE))
    except Exception as error:  # Each release of the client brings another HTTP library's errors.
        on_disk = isinstance(error, OSError) and error.filename
        cause = error if on_disk else "Hugging Face is out of reach"
        raise InputError(
            f"cannot download {MODEL} ({cause}); try again online, "
            f"or set {FOLDER_VARIABLE} to a folder with its {FILE}"
        ) from error
