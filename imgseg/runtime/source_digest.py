"""A fingerprint of the installed package, which tells apart two copies of one version number."""

import hashlib
from functools import cache
from pathlib import Path

# Code, weights and the report's templates. Bytecode and compiled kernels differ between machines.
_SUFFIXES = {".py", ".pyi", ".json", ".npz", ".html", ".css", ".js"}


@cache
def source_digest(package: Path = Path(__file__).parents[1]) -> str:
    """Twelve hexadecimal digits that change with the name or content of any source or weight file.

    They do not depend on where the package is installed. The files are read once in each process.
    """
    digest = hashlib.sha256()
    for name in sorted(path.relative_to(package).as_posix() for path in package.rglob("*")):
        path = package / name
        # Editors leave hidden lock files beside the sources.
        if path.suffix in _SUFFIXES and not path.name.startswith("."):
            digest.update(name.encode() + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:12]
