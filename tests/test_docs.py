import doctest
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import imgseg
from imgseg.cli.main import cli as commands

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("name", ["README.md", "docs/commands.md", "docs/python.md"])
def test_the_examples_run(cli, images, name):
    shutil.copytree(images, "images")
    lines = [
        shlex.split(line) for block in blocks(ROOT / name, "sh") for line in block.splitlines()
    ]
    lines = [line for line in lines if line[0] in ("imgseg", "scripts/run")]
    code = "".join(blocks(ROOT / name, "python"))
    assert lines or code
    for _, *arguments in lines:
        ran = cli("", *arguments)
        assert ran.status == 0, (arguments, ran.err)
    exec(code, {})


@pytest.mark.parametrize("name", sorted({getattr(imgseg, n).__module__ for n in imgseg.__all__}))
def test_the_docstrings_run(name):
    assert doctest.testmod(sys.modules[name]).failed == 0


def test_every_command_flag_and_name_is_documented():
    manual, api = ((ROOT / "docs" / name).read_text() for name in ("commands.md", "python.md"))
    for name, command in commands.commands.items():
        assert f"\n## {name}\n" in manual
        assert "Example:" in command.help
        for option in command.params[1:]:
            assert any(re.search(rf"[ `]{flag}\b", manual) for flag in option.opts), option.opts
    assert [name for name in imgseg.__all__ if not re.search(rf"\b{name}\b", api)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [heading.replace(" ", "-") for heading in headings]
