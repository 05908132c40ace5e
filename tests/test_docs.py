import ast
import doctest
import inspect
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import imgseg
from imgseg.cli.main import cli as commands

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def command_lines(page):
    lines = "".join(blocks(page, "sh")).splitlines()
    return [line for line in lines if line.startswith(("imgseg ", "mkdir "))]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if command_lines(page) or blocks(page, "python")],
    ids=lambda page: page.name,
)
def test_the_examples_run(cli, images, page, monkeypatch):
    for budget in ("_EXACT_BUDGET", "_SAMPLE_BUDGET"):  # Silhouettes would take most of the time.
        monkeypatch.setattr(f"imgseg.metrics.silhouette.{budget}", 1e7)
    shutil.copytree(images, "images")
    for line in command_lines(page):
        if line.startswith("imgseg "):
            ran = cli("", *shlex.split(line)[1:])
            assert ran.status == 0, (line, ran.err)
        else:
            subprocess.run(line, shell=True, check=True)
    exec("".join(blocks(page, "python")), {})


@pytest.mark.parametrize("name", sorted({getattr(imgseg, n).__module__ for n in imgseg.__all__}))
def test_the_docstrings_run(name):
    assert doctest.testmod(sys.modules[name], extraglobs={"np": np, "imgseg": imgseg}).failed == 0


@pytest.mark.parametrize("name", [n for n in imgseg.__all__ if n.islower()])
def test_every_function_explains_its_parameters_and_has_an_example(name):
    function = getattr(imgseg, name)
    text = inspect.getdoc(function)
    _, _, rest = text.partition("Parameters\n----------\n")
    heads = " ".join(re.findall(r"^[*\w][^:\n]*", rest, re.MULTILINE))
    assert set(inspect.signature(function).parameters) <= set(re.findall(r"\w+", heads))
    assert "Examples\n--------\n>>> " in text


def test_every_command_flag_and_name_is_documented():
    manual, api = ((ROOT / "docs" / name).read_text() for name in ("commands.md", "python.md"))
    pages = "".join(page.read_text() for page in PAGES)
    for name, command in commands.commands.items():
        assert f"\n## {name}\n" in manual
        assert re.search("Examples?:", command.help)
        for option in command.params[1:]:
            assert any(re.search(rf"[ `]{flag}\b", pages) for flag in option.opts), option.opts
    assert [name for name in imgseg.__all__ if not re.search(rf"\b{name}\b", api)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("name", ["", *commands.commands])
def test_the_short_help_fits_a_screen(cli, monkeypatch, name):
    monkeypatch.setenv("COLUMNS", "80")
    lines = cli(f"{name} -h").out.splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80
    assert any(f" imgseg {name}" in line for line in lines[1:])  # It has an example.


@pytest.mark.parametrize("name", commands.commands)
def test_the_long_help_has_every_flag(cli, name):
    full = cli(f"{name} --help").out
    assert all(flag in full for each in commands.commands[name].params[1:] for flag in each.opts)


def test_the_commit_hook_shrinks_files_once(cli, images, photo):
    [entry] = re.findall(r"entry: imgseg (.*)", (ROOT / ".pre-commit-hooks.yaml").read_text())
    imgseg.write_image("photo.png", photo)
    files = [Path("photo.png"), Path(shutil.copy(images / "spinner.gif", "."))]
    versions = [[file.read_bytes() for file in files]]
    for _ in range(2):
        assert cli(entry, *files).status == 0
        versions.append([file.read_bytes() for file in files])
    original, first, second = versions
    assert all(len(new) < len(old) for old, new in zip(original, first, strict=True))
    assert second == first


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_each_shell_gets_its_completion_script(cli, monkeypatch, shell):
    assert f"_IMGSEG_COMPLETE={shell}_source imgseg" in (ROOT / "docs/installing.md").read_text()
    monkeypatch.setenv("_IMGSEG_COMPLETE", f"{shell}_source")
    ran = cli("")
    assert f"_IMGSEG_COMPLETE={shell}_complete" in ran.out


def test_every_kernel_says_what_it_computes():
    trees = [ast.parse(path.read_text("utf-8")) for path in (ROOT / "imgseg").rglob("*.py")]
    nodes = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    kernels = [node for node in nodes if "kernel" in "".join(map(ast.unparse, node.decorator_list))]
    assert len(kernels) > 100
    assert [node.name for node in kernels if not ast.get_docstring(node)] == []
