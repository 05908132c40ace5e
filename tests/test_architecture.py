"""Rules about the package as a whole, beside the layers that import-linter checks."""

import ast
import gc
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "imgseg"
# The one import that points up the layers. pyproject.toml gives the reason.
UPWARD = ("imgseg.io.qtd", "imgseg.compression.qtd.codec")


@pytest.fixture(scope="module")
def modules():
    gc.collect()  # On Python 3.11, parsing fails if a finaliser logs a traceback meanwhile.
    return {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): ast.parse(path.read_text("utf-8"))
        for path in PACKAGE.rglob("*.py")
    }


def imported_by(tree, modules):
    """Every module of the package that this one imports, even inside a function."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in modules else node.module


def test_no_modules_import_each_other_in_a_cycle(modules):
    imports = {
        name: {each for each in imported_by(tree, modules) if (name, each) != UPWARD} & set(modules)
        for name, tree in modules.items()
    }
    assert set(TopologicalSorter(imports).static_order()) == set(modules)  # A cycle raises.


def test_no_two_classes_have_the_same_name(modules):
    nodes = (node for tree in modules.values() for node in tree.body)
    counts = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []
