"""The benchmark's floors, goals and tables. No real section runs here."""

import math
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from scripts.benchmark import __main__ as benchmark
from scripts.benchmark.figures import (
    HEADER,
    HELD_OUT,
    Bar,
    Figure,
    Files,
    at_least,
    at_most,
    highest,
    lowest,
    record,
)


def figure(value, floor=None, goal=None, shown="{:.1f}"):
    return Figure("Speed", value, shown, Files(1200, HELD_OUT), floor, goal)


def page_with(path, names):
    places = (f"<!-- table {name} -->\nold {name}\n<!-- end of {name} -->\n" for name in names)
    path.write_text("Prose ≥ 1.\n".join(["", *places, ""]), "utf-8")
    return path


@pytest.fixture
def page(tmp_path, monkeypatch):
    """Replace the sections by four small ones, and return the page that they are recorded in."""

    def broken():
        yield figure(1)
        raise RuntimeError("the peer is missing")

    sections = SimpleNamespace(
        broken=broken,
        short=lambda: [figure(2, at_least(1), at_least(3))],
        slow=lambda: [figure(0.5, at_least(1))],
        fine=lambda: [figure(7, at_least(1))],
    )
    monkeypatch.setitem(sys.modules, "scripts.benchmark.fake", sections)
    timed, untimed = (
        {name: f"fake:{name}" for name in names}
        for names in (("broken", "slow"), ("short", "fine"))
    )
    for name, value in (("TIMED", timed), ("UNTIMED", untimed), ("SECTIONS", timed | untimed)):
        monkeypatch.setattr(benchmark, name, value)
    monkeypatch.setattr(benchmark, "PAGE", page_with(tmp_path / "page.md", vars(sections)))
    monkeypatch.setattr(benchmark, "_PACKAGES", "numpy")
    monkeypatch.setenv("IMGSEG_DATA", str(tmp_path))
    return benchmark.PAGE


@pytest.mark.parametrize(
    ("row", "failed", "cells"),
    [
        (figure(1, at_least(1)), False, "1.0 | ≥ 1 | "),
        (figure(4, at_most(6), Bar(3, 5)), False, "4.0 | ≤ 6 | 3 to 5"),
        (figure(4, at_most(5), at_most(3)), False, "**4.0** | ≤ 5 | ≤ 3, missed"),
        (figure(6, at_most(5), at_most(3)), True, "**6.0** | ≤ 5 **FAILED** | ≤ 3, missed"),
        (figure(23, Bar(24, 24)), True, "**23.0** | 24 **FAILED** | "),
    ],
)
def test_only_a_missed_floor_fails_and_every_miss_is_marked(row, failed, cells):
    assert row.failed == failed
    assert str(row) == f"| Speed | {cells} | 1,200 | held out |"


@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize("limits", [(), (at_least(1),), (at_most(1),), (None, at_least(1))])
def test_a_value_that_is_not_finite_fails_whatever_its_limits(value, limits):
    assert figure(value, *limits, shown="a summary").failed


def test_a_nan_cannot_hide_beside_the_value_or_in_a_summary():
    assert figure(1, shown=f"{{}} (the peer {math.nan:+.2f}×)").failed
    cases = {"a": 1, "b": 3, "c": 2}
    assert (lowest(cases), highest(cases)) == (("a", 1), ("b", 3))
    assert [pick(cases | {"d": math.nan})[0] for pick in (lowest, highest)] == ["d", "d"]


@pytest.mark.parametrize(
    ("arguments", "ran", "status"),
    [
        ("short", ["short"], 0),
        ("slow fine", ["slow", "fine"], 1),
        ("broken fine", ["broken", "fine"], 1),
        ("--untimed", ["short", "fine"], 0),
        ("--timed --skip broken", ["slow"], 1),
    ],
)
def test_a_run_fails_by_a_floor_or_an_error_and_goes_on(page, capsys, arguments, ran, status):
    before = page.read_bytes()
    assert benchmark.main(arguments.split()) == status
    assert re.findall(r"^(\w+) took \d+ s", capsys.readouterr().out, re.MULTILINE) == ran
    assert page.read_bytes() == before


def test_recording_rewrites_only_the_sections_that_finish(page):
    expected = page.read_text("utf-8")
    for name, row in (("slow", figure(0.5, at_least(1))), ("fine", figure(7, at_least(1)))):
        expected = expected.replace(f"old {name}", f"\n{HEADER}\n{row}\n")
    for _ in range(2):
        assert benchmark.main(["--record", "broken", "slow", "fine"]) == 1
        assert page.read_text("utf-8") == expected


def test_recordings_side_by_side_keep_each_others_tables(tmp_path):
    names = [f"part-{number}" for number in range(40)]
    page = page_with(tmp_path / "page.md", names)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: record(page, name, [figure(1)]), names))
    assert page.read_text("utf-8").count(HEADER) == len(names)


def test_a_page_with_no_place_for_a_table_is_left_alone(page):
    before = page.read_bytes()
    with pytest.raises(ValueError, match="no place for the table"):
        record(page, "other", [figure(1)])
    assert page.read_bytes() == before


def test_every_section_has_a_function_and_one_place_in_the_docs():
    text = benchmark.PAGE.read_text("utf-8")
    places = re.findall(r"<!-- table (\S+) -->[^<]*<!-- end of \1 -->", text)
    assert sorted(places) == sorted([*benchmark.TIMED, *benchmark.UNTIMED])
    for module, function in (each.split(":") for each in benchmark.SECTIONS.values()):
        source = Path(benchmark.__file__).with_name(f"{module}.py").read_text("utf-8")
        assert f"\ndef {function}()" in source
