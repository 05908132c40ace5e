"""How class names get their numbers."""

from pathlib import Path

import pytest

from imgseg import InputError, read_labels
from tests.annotations.helpers import box, labelme, read, write_json


def test_a_folder_shares_its_numbers(tmp_path):
    for name, label in zip("abcde", ("pear", "apple", "2", "0", "Äpfel"), strict=True):
        write_json(tmp_path / f"{name}.json", labelme(box(label, 0, 0, 1, 1)))
    (tmp_path / "broken.json").write_text("{")
    assert [read_labels(tmp_path / f"{name}.json").max() for name in "abcde"] == [4, 3, 2, 1, 5]


@pytest.mark.parametrize(
    "text",
    [
        "dog\ncafé au lait\n",
        "\ufeff__ignore__\r\n_background_\r\ndog \r\ncafe\u0301 au lait\r\n\r\n",
        "2: café au lait\n7: dog",
        "dog\ncafé\xa0au\xa0lait",
        "# label:color_rgb:parts:actions\nbackground:0,0,0::\ndog:1,2,3::\ncafé au lait:9,9,9::",
    ],
)
def test_names_files(tmp_path, text):
    (tmp_path / "names.txt").write_bytes(text.encode())
    assert read(labelme(box("café au lait", 0, 0, 1, 1)), names=tmp_path / "names.txt").max() == 2


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "id,name\n1,dog\n2,cat\n"),
        ("a.csv", 'Classes;;\nName;Colour;Class ID\n"cat";red;2\ndog;blue;1\n;;\n'),
        ("a.txt", "0: dog\n1: cat\n"),
        ("a.txt", "0 unlabelled\n1 dog\n2 cat\n"),
        ("a.txt", "20 km/h\ncat\n30 km/h\n"),
        ("data.yaml", "path: ../d\nnames:\n  1: cat\n  0: dog\n"),
        ("data.yml", "nc: 2\nnames: ['background', 'cat']\n"),
    ],
)
def test_tables_and_yaml_and_lists_from_zero(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert read(labelme(box("cat", 0, 0, 1, 1)), names=tmp_path / name).max() == 2


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("20 km/h\n30 km/h\n", "'km/h' is listed twice, again on line 2"),
        ("cat\n\ncat\n", "line 3"),
        ("1 cat\n1 dog\n", "line 2 repeats the number"),
        ("My classes\n1 cat\n2 dog\n", "line 1 .* has no number"),
        ("id,name\n1,cat\nx,dog\n", "line 3"),
        ("names:\n  0: cat\n  0: dog\n", "line 3 repeats the number"),
        ("id,name\n", "lists no class"),
        ("names: [cat\n", "not valid YAML"),
        ("names: !!python/name:os.getcwd ''\n", "lists no classes"),
    ],
)
def test_an_unclear_names_file_is_refused_with_its_line(tmp_path, text, words):
    (tmp_path / "names.txt").write_text(text)
    with pytest.raises(InputError, match=words):
        read(labelme(), names=tmp_path / "names.txt")


def test_a_large_folder_is_listed_once_but_a_new_file_counts(tmp_path, monkeypatch):
    paths = [
        write_json(tmp_path / f"{n}.json", labelme(box("pear", 0, 0, 1, 1))) for n in range(60)
    ]
    listings, glob = [], Path.glob
    monkeypatch.setattr(Path, "glob", lambda *given: listings.append(given) or glob(*given))
    monkeypatch.setattr("imgseg.annotations.files._REUSE_SECONDS", 60)
    assert {read_labels(path).max() for path in paths} == {1}
    assert len(listings) == 1
    write_json(tmp_path / "new.json", labelme(box("apple", 0, 0, 1, 1)))
    assert read_labels(paths[0]).max() == 2
